"""The parts of Ray, KubeRay and SkyPilot."""

from pathlib import Path

from gpuscope.engine.system import System
from gpuscope.inputs.kinds import Program
from gpuscope.systems.ray.config.expand import WORKLOAD_KINDS
from gpuscope.systems.ray.config.files import read_config
from gpuscope.systems.ray.config.validation import invalid_specs
from gpuscope.systems.ray.config.vocabulary import VOCABULARY
from gpuscope.systems.ray.kinds import KINDS
from gpuscope.systems.ray.readers.objects import outdated, write_objects
from gpuscope.systems.ray.readers.read import read_ray
from gpuscope.systems.ray.rules.capacity_fixes import fix_layers
from gpuscope.systems.ray.rules.fixes import fix_work
from gpuscope.systems.ray.rules.layers import gpu_layers
from gpuscope.systems.ray.rules.reports import vague_reports
from gpuscope.systems.ray.rules.waiting import waiting_work
from gpuscope.systems.ray.stored import STORED
from gpuscope.systems.ray.supersession import SUPERSESSION_RULES
from gpuscope.systems.ray.tables import TABLES
from gpuscope.systems.ray.whatif import own_cluster

SYSTEM = System(
    "ray",
    Path(__file__).parent,
    stored=STORED,
    programs=(Program("kuberay-operator"),),
    kinds=KINDS,
    readers=(read_config, read_ray),
    finish=write_objects,
    reports=vague_reports,
    supersession_rules=SUPERSESSION_RULES,
    workload_kinds=WORKLOAD_KINDS,
    vocabularies=(VOCABULARY,),
    tables=TABLES,
    rules=(invalid_specs, waiting_work, gpu_layers),
    fixers=(fix_work, fix_layers),
    outdated=outdated,
    own_cluster=own_cluster,
)
