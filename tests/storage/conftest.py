from tests.agent.conftest import own_folders

__all__ = ["own_folders"]
