from fastbpe._vocabulary.model import Model

class ModelTables:
    def __init__(self, model: Model, unsplit: bool) -> None: ...
