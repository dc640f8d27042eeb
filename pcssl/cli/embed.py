"""pcssl embed"""


def embed() -> None:
    raise NotImplementedError
