"""What the journal keeps of one result."""

from typing import Any, NamedTuple

from mmfewshot_ext.labelling.queries import Query


class SavedResult(NamedTuple):
    """The finished result of one image.

    Attributes:
        file: Its input, as the latest run was given it.
        page: Its page or frame, if the input has several.
        content: The checksum of the input. It is ``None`` if the result can never be used again.
        path: The input's real path from the output's folder, or ``None`` if it had no file.
        folder: Likewise, the folder of queries that the input was found in, if any.
        name: What the files of the input's results are called. It is empty for a table's row.
        files: The files that hold the result.
        values: Whatever else is needed to give the result again without the model.
        is_listed: It counts in the tables. If not, only its files are kept.
    """

    file: str
    page: int | None
    content: str | None
    path: str | None
    folder: str | None
    name: str
    files: list[str]
    values: dict[str, Any]
    is_listed: bool = True

    @property
    def error(self) -> str | None:
        """Why the image has no result after all."""
        return self.values.get("error")

    @property
    def title(self) -> str:
        """What messages call the image."""
        return Query(0, self.file, self.page).name
