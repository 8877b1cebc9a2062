"""Tests the selection of the endpoint, the transport and the API key."""

import datetime
import ipaddress
import ssl
import sys

import anthropic
import openai
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from jupyter_opendatasci.config import OpenDataSciConfig
from jupyter_opendatasci.errors import ConfigError, ModelError
from jupyter_opendatasci.models import create_model, is_configured
from tests.models.helpers import get_reply, tool_message, user_message
from tests.support.fake_server import FakeServer, Reply, python_reply


async def test_environment_key_is_not_sent_to_custom_endpoint(open_model, provider, server, monkeypatch):
    for name in ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "dummy-for-the-account")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Gateway-Key: dummy-for-the-gateway")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Key: dummy-for-the-gateway")
    with FakeServer() as other_server:
        other_server.queue_replies(Reply(fault=401), "Hi.")
        with pytest.raises(ModelError, match="Put its key in the api_key setting"):
            await get_reply(open_model(provider, base_url=other_server.url))
        await get_reply(open_model(provider, base_url=other_server.url, api_key="meant-for-the-other"))
    assert "dummy" not in str(other_server.headers[0]) + str(other_server.headers[1])
    assert other_server.headers[1]["Authorization"] == "Bearer meant-for-the-other"
    server.queue_replies("Hi.")
    await get_reply(open_model(provider, base_url=server.url))
    assert server.headers[0]["Authorization"] == "Bearer dummy-key-for-tests"
    assert server.headers[0]["X-Gateway-Key"] == "dummy-for-the-gateway"


async def test_anthropic_key_is_not_sent_to_openai_provider(open_model, server):
    server.queue_replies("Hi.")
    await get_reply(open_model("openai", api_key="sk-ant-left-over-1234"))
    assert "sk-ant" not in str(server.headers[0])


async def test_endpoint_from_sdk_variable_needs_no_key(model, server, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY")
    server.queue_replies("Hi.")
    assert (await get_reply(model)).content == "Hi."


async def test_missing_key_raises_before_connecting(model, server, monkeypatch, tmp_path):
    for name in server.env:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("https_proxy", server.url)  # An unexpected request goes to the fake server.
    await model.warm_up()
    with pytest.raises(ModelError, match=r"Set (ANTHROPIC|OPENAI)_API_KEY"):
        await get_reply(model)
    assert server.connections == 0


async def test_missing_model_name_or_extra_raises_actionable_error(open_model, monkeypatch):
    with pytest.raises(ModelError, match="Name one in the model setting"):
        await get_reply(open_model("openai", model=None))
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(ModelError, match=r"pip install 'jupyter-opendatasci\[openai\]'"):
        await get_reply(open_model("openai"))


@pytest.mark.parametrize("base_url", ["localhost:11434", "http://", "http://[::1"])
def test_invalid_base_url_is_rejected(provider, base_url):
    with pytest.raises(ConfigError, match="base_url"):
        create_model(OpenDataSciConfig(provider=provider, base_url=base_url))


def test_only_openai_hosts_use_responses_api():
    openai_urls = [None, "https://api.openai.com/v1", "https://eu.api.openai.com/v1"]
    other_urls = ["http://localhost:11434/v1", "https://api.openai.com.example.org/v1"]
    paths = [
        create_model(OpenDataSciConfig(provider="openai", base_url=url)).path
        for url in openai_urls + other_urls
    ]
    assert paths == ["/responses"] * 3 + ["/chat/completions"] * 2


def test_is_configured_detects_provider_key_token_and_profile(monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    assert not is_configured(OpenDataSciConfig())
    assert is_configured(OpenDataSciConfig(provider="local"))
    assert is_configured(OpenDataSciConfig(api_key="typed"))
    with monkeypatch.context() as patch:
        patch.setenv("ANTHROPIC_AUTH_TOKEN", "dummy")
        assert is_configured(OpenDataSciConfig())
    (tmp_path / "active_config").write_text("work")
    assert is_configured(OpenDataSciConfig())


async def test_proxy_variables_are_honoured(open_model, provider, server, monkeypatch):
    with FakeServer() as proxy:
        proxy.queue_replies("Through the proxy.")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        await get_reply(open_model(provider))
    assert proxy.paths[0].startswith(server.url)
    assert not server.requests


def create_self_signed_context(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, no_encryption = serialization.Encoding.PEM, serialization.NoEncryption()
    path.write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, no_encryption)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


async def test_ssl_cert_file_is_honoured(open_model, provider, monkeypatch, tmp_path):
    with FakeServer(tls=create_self_signed_context(tmp_path / "company.pem")) as tls_server:
        tls_server.queue_replies("Trusted.")
        with pytest.raises(ModelError, match="SSL_CERT_FILE"):
            await get_reply(open_model(provider, base_url=tls_server.url))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
        assert (await get_reply(open_model(provider, base_url=tls_server.url))).content == "Trusted."


CLIENTS = {
    "/v1/messages": lambda url: anthropic.AsyncAnthropic(base_url=url, api_key="own-key"),
    "/anthropic/v1/messages": lambda url: anthropic.AsyncAnthropicFoundry(
        base_url=f"{url}/anthropic", api_key="own-key"
    ),
    "/projects/p/locations/global/publishers/anthropic/models/m:streamRawPredict": (
        lambda url: anthropic.AsyncAnthropicVertex(
            base_url=url, region="global", project_id="p", access_token="own-key"
        )
    ),
    "/openai/deployments/m/chat/completions?api-version=1": lambda url: openai.AsyncAzureOpenAI(
        azure_endpoint=url, api_version="1", api_key="own-key"
    ),
}


@pytest.mark.parametrize("path", CLIENTS)
async def test_user_supplied_client_is_used_and_not_closed(server, path):
    async with CLIENTS[path](server.url) as client:
        model = create_model(OpenDataSciConfig(client=client, model="m"))
        server.queue_replies(Reply(fault=429), python_reply("1", thinking="Hm."), "Done.")
        reply = await get_reply(model)
        assert (await get_reply(model, user_message(), reply, tool_message(reply))).content == "Done."
        await model.aclose()
        assert not client.is_closed()
    assert (server.paths, server.rejected) == ([path] * 3, [])
    assert "own-key" in str(server.headers[0])


async def test_bedrock_client_routes_request_by_model(server):
    async with anthropic.AsyncAnthropicBedrock(base_url=server.url, aws_region="r", api_key="own") as client:
        with pytest.raises(ModelError, match="/model/m/invoke-with-response-stream"):
            await get_reply(create_model(OpenDataSciConfig(client=client, model="m")))


async def test_sync_client_is_rejected(open_model, server):
    with anthropic.Anthropic() as client, pytest.raises(ModelError, match="async client"):
        await get_reply(open_model(client=client))
