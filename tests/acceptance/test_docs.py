"""The examples in the docs, run as they stand."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_examples_run(stack, data, tmp_path):
    shutil.copy(data / "text_lstm.zip", tmp_path / "saved_model.zip")
    shutil.copy(data / "image_cnn.h5", tmp_path / "classifier.h5")
    np.save(tmp_path / "reviews.npy", np.arange(80).reshape(2, 40))
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (90, 70), "orange").save(tmp_path / "photos" / "cat.jpg")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    examples = [
        ("sh", blocks("README.md", "sh")[1], "top"),
        ("python", *blocks("README.md", "python"), "dense"),
        ("python", *blocks("docs/jobs.md", "python"), "dense"),
        ("sh", *blocks("docs/http.md", "sh"), "top_index"),
        ("python", *blocks("docs/http.md", "python"), "[["),
    ]

    for language, code, shown in examples:
        command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        environment = stack.environment() | {"PATH": path}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert shown in done.stdout
