from tracer.store.format.model_nodes import ModelNode
from tracer.text.model_nodes import nodes_text


def test_nodes_are_worded_by_module_or_name():
    attention = [ModelNode(f"matmul_{line}", "matmul", "h.3.attn", "/lib/gpt2.py", line) for line in (220, 214)]
    assert nodes_text(attention) == "h.3.attn (gpt2.py:214, 220)"
    assert nodes_text([ModelNode("/head/Log", "Log"), ModelNode("n7", "Add")]) == "/head/Log, n7 (Add)"
    assert nodes_text([ModelNode(file="/a/kernel.py", line=3), ModelNode()]) == "kernel.py:3, an unknown node"
    assert nodes_text([]) == ""


def test_what_does_not_fit_is_counted_and_names_cannot_steer_a_terminal():
    assert nodes_text([ModelNode(module=f"layers.{n}") for n in range(9)], 20) == "layers.0, layers.1 and 7 more"
    assert nodes_text([ModelNode("a\x1b[2J")]) == "a\\x1b[2J"
