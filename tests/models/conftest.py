import pytest

from jupyter_opendatasci.config import OpenDataSciConfig
from jupyter_opendatasci.models import create_model

MODELS = {"anthropic": "claude-sonnet-5-6", "openai": "gpt-5", "openai-responses": "gpt-5"}


@pytest.fixture
async def open_model(server):
    models = []

    def open_model(provider="anthropic", **settings):
        settings.setdefault("model", MODELS[provider])
        models.append(create_model(OpenDataSciConfig(provider=provider, **settings)))
        return models[-1]

    yield open_model
    for model in models:
        await model.aclose()


@pytest.fixture(params=MODELS)
def provider(request):
    return request.param


@pytest.fixture
def model(open_model, provider):
    return open_model(provider)
