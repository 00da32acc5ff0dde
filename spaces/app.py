from pathlib import Path

import spaces  # before anything touches CUDA
from unweave.app.demo import serve

serve([str(folder) for folder in sorted(Path(__file__).with_name("hub_cards").iterdir())], on_gpu=spaces.GPU)
