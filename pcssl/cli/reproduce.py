"""pcssl reproduce"""


def reproduce() -> None:
    raise NotImplementedError
