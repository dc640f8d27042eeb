"""pcssl search"""


def search() -> None:
    raise NotImplementedError
