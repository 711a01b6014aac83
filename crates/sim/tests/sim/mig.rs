//! MIG layouts, through the `sim` command.

use crate::Sim;

#[test]
fn a_layout_is_placed_as_the_driver_would_and_printed_as_it_is_given() {
    let sim = Sim::new("--node h100");
    for (given, printed, devices) in [
        ("2", "1g.10gb@0,1g.10gb@1", 2),
        ("1g.10gb,3g.40gb,2g.20gb:1c:1c", "1g.10gb@0,2g.20gb@2:1c:1c,3g.40gb@4", 4),
        ("1g.20gb@6:0c", "1g.20gb@6:0c", 0),
        ("on", "on", 0),
        ("0", "off", 0),
    ] {
        sim.run(&format!("mig gpu3 {given}"));
        let text = sim.run("mig gpu3");
        assert_eq!((text.lines().next(), text.matches("MIG-").count()), (Some(printed), devices));
    }
}

#[test]
fn a_layout_that_no_gpu_could_have_is_refused() {
    let sim = Sim::new("--node h100");
    for (layout, reason) in [
        ("4g.40gb,4g.40gb", "no room"),
        ("2g.20gb@1", "no room"),
        ("1g.10gb@7", "no room"),
        ("1g.10gb+me,1g.10gb+me", "no room"),
        ("3g.40gb:2c:2c", "no compute instance `2c` fits"),
        ("5g.50gb", "the profiles are 1g.10gb"),
        ("1g.10gb@x", "a number must follow"),
    ] {
        let error = sim.try_run(&format!("mig gpu3 {layout}")).unwrap_err().to_string();
        assert!(error.contains(reason), "{layout}: {error}");
    }
}

#[test]
fn an_xid_on_a_mig_device_names_its_instances() {
    let sim = Sim::new("--node h100");
    sim.run("mig gpu3 1g.10gb,3g.40gb@4:1c:1c");
    sim.run("fault gpu3/2 xid:94");
    let log = std::fs::read_to_string(sim.node.kernel_log_path()).unwrap();
    assert!(log.contains("Xid (PCI:0000:5d:00 GPU-I:02 GPU-CI:01): 94"), "{log}");
}
