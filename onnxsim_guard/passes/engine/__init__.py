"""The model under work, and the machinery that rewrites it. A pass imports what it needs from here."""

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.analysis.replacement import Replacement
from onnxsim_guard.gate.verdicts import Evidence
from onnxsim_guard.passes.engine.builder import Builder, Operand
from onnxsim_guard.passes.engine.commits import commit
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.passes.engine.manager import UNCHANGED, PassResult, as_pass, bookkeeping
from onnxsim_guard.passes.engine.patterns import NODES, Pattern, Search
from onnxsim_guard.passes.engine.rewriting import RuleSet, computes_at_run_time, may_be_rearranged
from onnxsim_guard.passes.engine.rules import Refused, Rewritten, Rule, folds, rule, unless_skipped
