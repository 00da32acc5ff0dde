"""An attribution graph, as plain data."""

from dataclasses import dataclass

EMBEDDING, OUTPUT = "embedding", "output"


@dataclass
class Node:
    site: str  # a matrix's name, "embedding" or "output"
    position: int
    unit: int  # the subcomponent, or the token's id
    importance: float = 1.0
    activation: float = 1.0
    label: str | None = None
    influence: float = 0.0  # the share of the paths into the output that pass through it, by their edges' sizes


@dataclass
class Edge:
    source: int  # places in `nodes`
    target: int
    weight: float


@dataclass(repr=False)
class GraphData:
    """`log_odds` are those of `token`, against all other tokens or `against` one. `probabilities` are their sigmoids.

    Both have a figure from the `subject`, from the `graph`'s nodes alone, with `random` masks on all else, and
    `attacked`. `valid`, `robust` and `validity` are the decomposition's: a graph is no sounder than that.
    """

    tokens: list[str]
    token: str
    against: str | None
    probabilities: dict[str, float]
    log_odds: dict[str, float]
    holds: bool
    verdict: str
    candidates: int
    nodes: list[Node]
    edges: list[Edge]
    valid: bool | None = None
    robust: bool | None = None
    validity: str = ""

    @property
    def kept(self) -> list[Node]:
        """The subcomponents among the nodes, most influential first."""
        parts = (node for node in self.nodes if node.site not in (EMBEDDING, OUTPUT))
        return sorted(parts, key=lambda node: -node.influence)
