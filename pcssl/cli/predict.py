"""pcssl predict"""


def predict() -> None:
    raise NotImplementedError
