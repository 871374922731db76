"""The parts of YuniKorn."""

from pathlib import Path

from gpuscope.engine.quotas import QuotaPolicy
from gpuscope.engine.system import System
from gpuscope.kubernetes.bare_configs import BareConfig
from gpuscope.systems.yunikorn import edits, grammar, queues, requests, task_groups
from gpuscope.systems.yunikorn.stored import STORED
from gpuscope.systems.yunikorn.supersession import SUPERSESSION_RULES
from gpuscope.systems.yunikorn.vocabulary import VOCABULARY

_BARE_CONFIG = BareConfig(
    queues.CONFIG_MAP.names[0], queues.CONFIG_KEY, ("partitions",), ("yunikornDefaults", queues.CONFIG_KEY)
)

SYSTEM = System(
    "yunikorn",
    Path(__file__).parent,
    stored=STORED,
    kinds=(queues.CONFIG_MAP,),
    vocabularies=(VOCABULARY,),
    readers=(_BARE_CONFIG.read,),
    grammar=grammar.read_message,
    schedulers=(queues.SCHEDULER,),
    quotas=QuotaPolicy(
        requests.quota_tree,
        edits.set_quotas,
        {"limit": "resources.max"},
        queues.GET_CONFIG,
        is_order_known=False,
    ),
    rules=(requests.taken_over, task_groups.placeholders_on_nodes),
    fixers=(edits.more_applications, edits.gang_advice),
    supersession_rules=SUPERSESSION_RULES,
)
