"""A synthetic dataset in PETA's layout, whose images encode each of the 44 binary attributes as one noisy pixel."""

import numpy as np
from PIL import Image

from v2e.data.peta_format import QUESTIONS, SUBSETS, encode_labels

IMAGE_SIZE = (11, 4)  # height, width


def sample_labels(rng):
    questions = [
        question
        for question in QUESTIONS
        if not (question.has_none_option or question.is_multi_select) or rng.random() < 0.7
    ]
    return [question.prefix + rng.choice(rng.choice(list(question.options.values())).split()) for question in questions]


def write_peta(root, noise=70):
    rng = np.random.default_rng(0)
    for subset in SUBSETS:
        directory = root / "PETA dataset" / subset / "archive"
        directory.mkdir(parents=True)
        lines = []
        for identity in range(1, 1 + {"VIPeR": 632, "PRID": 210}.get(subset, 12)):
            labels = sample_labels(rng)
            file_names = {
                "VIPeR": [f"{identity:03d}_45_1.bmp", f"{identity:03d}_90_2.bmp"],
                "PRID": [f"{identity:04d}_a.png", f"{identity:04d}_b.png"][: 1 + (identity <= 200)],
                "CUHK": [f"{identity:04d}.png"],
            }.get(subset, [f"{identity}_{index}.bmp" for index in range(6)])
            for file_name in file_names:
                pixels = 80 + 100 * encode_labels(labels) + rng.normal(0, noise, 44)
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8).reshape(IMAGE_SIZE)).save(directory / file_name)
            lines.append(" ".join([file_names[0] if subset == "CUHK" else f"{identity:04d}", *labels]))
        (directory / "Label.txt").write_text("\r\n".join(rng.permutation(lines)) + "\r\n")
    return root
