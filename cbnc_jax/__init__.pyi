from .coseg.class_model import ClassModel as ClassModel
from .coseg.cosegmenter import Cosegmenter as Cosegmenter
from .coseg.cut import Cut as Cut
from .coseg.cut import biased_cut as biased_cut
from .coseg.cut import coarse_mask as coarse_mask
from .coseg.cut import normalized_cut as normalized_cut
from .coseg.fitting import fit_class_model as fit_class_model
from .coseg.loading import load_config as load_config
from .coseg.model_file import load_class_models as load_class_models
from .coseg.model_file import save_class_models as save_class_models
from .coseg.relevance import class_relevance as class_relevance
from .coseg.relevance import presence as presence
from .coseg.relevance import seed_weights as seed_weights
from .coseg.result import Result as Result
from .coseg.settings import PRESETS as PRESETS
from .coseg.settings import CosegConfig as CosegConfig
from .coseg.settings import CutConfig as CutConfig
from .coseg.settings import RelevanceConfig as RelevanceConfig
from .errors import CbncError as CbncError
from .features.backbone import Backbone as Backbone
from .models.vit_weights import load_vit as load_vit
from .refine.crf import crf_refine as crf_refine
from .refine.grabcut import grabcut_refiner as grabcut_refiner
from .refine.refiner import HostRefiner as HostRefiner
from .refine.refiner import Refiner as Refiner

__version__: str
