"""What opgauge needs of a system, tried by taking the rest away."""

import shutil

from projects import Project

import opgauge

BARE = """
    import os, signal
    import llvmlite.binding as llvm

    def refuse(*args, **kwargs):
        raise RuntimeError("not on this system")

    llvm.create_lljit_compiler = llvm.get_host_cpu_features = refuse
    for module, name in [(os, "sysconf"), (os, "fork"), (signal, "setitimer")]:
        vars(module).pop(name, None)

    import onnx.parser, pytest
    from opgauge import NetBuilder, check_pass, compile, onnx_pass

    def replace_by_identity(model):
        for node in model.graph.node:
            if node.op_type in DROPPED:
                node.op_type = "Identity"
        return model

    model = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["": 18]>
        g (float[3] x) => (float[3] z) { y = Neg(x)  z = Dropout(y) }''')
    options = {"test_passes": [onnx_pass(replace_by_identity)], "reproducers": False}
    DROPPED = ["Dropout"]
    check_pass(model, neighbours=0, **options)
    DROPPED = ["Neg"]
    with pytest.raises(AssertionError, match="wrong values"):
        check_pass(model, neighbours=5, **options)

    b = NetBuilder()
    with pytest.raises(MemoryError, match="over the limit of this machine's memory"):
        compile(b.build(-b.create_input("float64", [2**24, 2**23])), passes=[])
"""


def test_an_onnx_pass_is_checked_with_no_native_code_or_posix(tmp_path):
    Project(tmp_path, script=BARE).call("script", status=0)


def test_a_checkout_without_links_says_what_to_do(tmp_path):
    project = Project(tmp_path)
    project.write("opgauge/compiler", "../compiler")
    shutil.copy(opgauge.__file__, tmp_path / "opgauge")
    assert "core.symlinks=true" in project.call("opgauge", "run", status=1)
