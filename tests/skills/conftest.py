from tests.agent.conftest import isolated_user_directories

__all__ = ["isolated_user_directories"]
