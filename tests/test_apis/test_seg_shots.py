import weakref

import torch
from colour_models import ColourSegmentor, scene

from mmfewshot_ext.labelling.segment import shots as seg_shots
from mmfewshot_ext.labelling.segment.examples import Examples


def test_classes_wait_their_turn_and_get_the_same_supports(monkeypatch):
    model, shots, most_alive = ColourSegmentor(), [], []
    examples = Examples(*zip(scene(1, 2, 3), scene(0, 3, 1), scene(2, 2, 3), strict=True))
    expected = seg_shots.encode_by_class(model, dict, examples)
    encode = model.encode_shots

    def counting(images, masks):
        most_alive.append(sum(shot() is not None for shot in shots))
        encoded = encode(images, masks)
        shots.extend(weakref.ref(shot["sum"]) for shot in encoded if shot["count"])
        return encoded

    monkeypatch.setattr(model, "encode_shots", counting)
    monkeypatch.setattr(seg_shots, "MAX_SHOTS", 3)
    torch.testing.assert_close(seg_shots.encode_by_class(model, dict, examples), expected)
    assert max(most_alive) <= 3 and len(most_alive) > len(examples)
