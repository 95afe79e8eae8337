"""The `segment` and `classify` commands and their inferencers, with the default models."""

import time

from common import command, everyday_example, time_calls
from PIL import Image

from mmfewshot_ext.apis import FewShotClsInferencer, FewShotSegInferencer
from mmfewshot_ext.labelling.segment.folder import ResultFolder


def _folder(path, sources):
    path.mkdir(parents=True)
    for number, source in enumerate(sources):
        (path / f"{number:04}{source.suffix}").write_bytes(source.read_bytes())
    return path


def measure(data, many):
    """Rows of (work, seconds, peak MB)."""
    scratch, photos = data.scratch / "interfaces", sorted((data.voc / "JPEGImages").iterdir())
    example, mask = everyday_example(data.voc)
    support, masks = _folder(scratch / "support", [example]), _folder(scratch / "masks", [])
    Image.fromarray(mask).save(masks / "0000.png")
    for label in range(2):
        _folder(scratch / "classes" / f"class{label}", photos[label : label + 1])
    Image.open(photos[1]).resize((6000, 4000), Image.BICUBIC).save(
        scratch / "large.jpg", quality=90
    )
    queries = {
        "1 small image": _folder(scratch / "one", photos[1:2]),
        f"{many} small images": _folder(scratch / "many", (photos * many)[:many]),
        "1 photo of 24 MP": _folder(scratch / "one_large", [scratch / "large.jpg"]),
        "10 photos of 24 MP": _folder(scratch / "ten_large", [scratch / "large.jpg"] * 10),
    }
    yield "--help", command("--help")[0], None  # a child's peak starts at this process's size
    for name, folder in queries.items():
        examples = "--support", support, "--masks", masks
        yield f"segment, {name}", *command("segment", folder, *examples, "--out", f"{folder}_out")
        examples = "--support", scratch / "classes"
        yield f"classify, {name}", *command("classify", folder, *examples, "--out", f"{folder}.csv")

    tasks = (FewShotSegInferencer, [support, masks]), (FewShotClsInferencer, [scratch / "classes"])
    for kind, examples in tasks:
        start = time.perf_counter()
        inferencer = kind()
        encoded = inferencer.encode_support(*examples)
        yield f"{kind.__name__}, building and one support", time.perf_counter() - start, None
        for name in list(queries)[:3]:
            start = time.perf_counter()
            inferencer(queries[name], support=encoded)
            yield f"{kind.__name__}, {name}", time.perf_counter() - start, None

    segment, writing = FewShotSegInferencer(), time_calls(ResultFolder, ["add", "finish"])
    encoded, start = segment.encode_support(support, masks), time.perf_counter()
    formats = ["coco", "labelme", "yolo"]
    segment(scratch / "many", encoded, out_dir=scratch / "everything", export=formats)
    yield f"{many} small images with every output", time.perf_counter() - start, None
    yield "Of that, label maps, overlays, tables, report and exports", sum(writing), None
