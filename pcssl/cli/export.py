"""pcssl export"""


def export() -> None:
    raise NotImplementedError
