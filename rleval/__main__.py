import evaluator.__main__  # noqa: F401
