from .controls.named import HEU as HEU
from .controls.named import VCG as VCG
from .kernels.edges import Edge as Edge
from .sampling import sample as sample
from .scores.fitting import fit as fit
from .scores.patch import PatchScore as PatchScore
from .scores.patch import load_score as load_score
from .targets import Tilt as Tilt
