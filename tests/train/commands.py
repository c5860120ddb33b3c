import sys

TRAIN = {name: [sys.executable, "-m", f"train.{name}"] for name in ("sketch", "edges", "segswap", "coseg")}
SKETCH = [*TRAIN["sketch"], "--config", "demo", "--epochs", 12, "--network.size", 64, "--loop.save_every", 8]
