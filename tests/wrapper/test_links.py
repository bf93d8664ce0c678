"""A link and what it starts are one thing, also below a make, as with gcc's LTO."""

from types import SimpleNamespace

from jobserver.scheduler import Order, Phase
from jobserver.wrapper.tree import Tree
from tests.scheduler.timeline import MIB, Timeline, curve

LINKER = curve((0.2, 100), (60, 100))


def test_what_a_links_make_starts_is_a_part_of_the_link():
    timeline = Timeline(cpus=2, budget=1000)
    tree = Tree(timeline.scheduler, SimpleNamespace(now=0.0))
    link = timeline.phase("a.so", LINKER)
    timeline.run(1)
    tree.members["1"] = SimpleNamespace(node=timeline.job(parent=link), spends_tokens=True)
    part = Phase("lto1")
    tree.attach(part, None, "1.99", 99)
    part.size = 50 * MIB
    assert (part.head, link.total) == (link, 150 * MIB)
    tree.detach(part)
    assert link.total == 100 * MIB and not tree.members["1"].node.token_jobs


def test_the_elder_link_leads_though_its_child_is_the_younger():
    timeline, climb = Timeline(cpus=4, budget=450), curve((4, 180), (5, 180))
    elder = timeline.phase("elder.so", LINKER, LINKER)
    timeline.run(10)
    younger = timeline.phase("younger.so", LINKER, LINKER)
    timeline.run(0.5)
    timeline.phase("younger part", climb, parent=younger)
    timeline.run(1)
    part = timeline.phase("elder part", climb, parent=elder)
    assert timeline.run(6) <= 450
    assert part not in timeline.scheduler.started and timeline.times(Order.START, "elder part")
    assert not {"elder.so", "elder part"} & set(timeline.sources(Order.RESTART))
