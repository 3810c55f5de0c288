"""Our LPIPS beside that of its authors' package, on the pictures that `raykiln eval` wrote.

pip install lpips
python benchmarks/lpips_check.py RUN/eval/test [--views 3]
"""

import argparse
from pathlib import Path

import lpips
import torch
from huggingface_hub import hf_hub_download
from measure import row
from safetensors import safe_open

from raykiln.evaluation.lpips import REPOSITORY, load_lpips
from raykiln.images import read_image


def authors_metric():
    """Given the hub's copy of the backbone, which spares a second download."""
    metric = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    with safe_open(hf_hub_download(REPOSITORY, "model.safetensors"), "pt") as file:
        for name, weight in metric.net.state_dict().items():
            weight.copy_(file.get_tensor("features." + name.split(".", 1)[1]))
    return metric


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--views", type=int, default=3)
    options = parser.parse_args()
    ours = load_lpips(torch.device("cpu"))
    theirs = authors_metric()
    for path in sorted(options.pictures.glob("*_truth.png"))[: options.views]:
        prediction = path.with_name(path.name.replace("truth", "prediction"))
        pair = [read_image(file)[..., :3] for file in (prediction, path)]
        expected = float(theirs(*map(lpips.im2tensor, pair)))
        gap = abs(ours(*pair, None) - expected)
        row(f"{prediction.name}: {expected:.5f}, and we differ by", 1000 * gap, "/1000", at_most=1)


if __name__ == "__main__":
    main()
