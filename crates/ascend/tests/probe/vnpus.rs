//! The splitter.

use chipmedic_ascend::{
    dcmi::Splitter,
    hardware::{PhysicalId, Vnpu, VnpuId},
    vnpu::{Job, Report},
};

use crate::rig::Rig;

const CHIP: PhysicalId = PhysicalId(5);

fn create(rig: &Rig, template: &str) -> Report {
    Splitter(rig.repairer()).carry_out(&Job::Create { chip: CHIP, template: template.to_owned() })
}

fn destroy(rig: &Rig, vnpus: &[Vnpu]) -> Report {
    Splitter(rig.repairer()).carry_out(&Job::Destroy { chip: CHIP, vnpus: vnpus.to_vec() })
}

#[test]
fn vnpus_come_and_go_on_the_chip_with_that_physical_id() {
    for (model, template) in [("310p", "vir04_3c_ndvpp"), ("910b", "vir10_3c_16g_nm"), ("a3", "vir12_3c_32g")]
    {
        let rig = Rig::started(&format!("{model} --shift-physical 4"));
        let [first, second] =
            [0, 1].map(|group| Vnpu { id: VnpuId(116 + group), template: template.to_owned(), group });
        assert_eq!(create(&rig, template).created.as_ref(), Some(&first));
        assert_eq!(create(&rig, template).chips[&CHIP], [first.clone(), second.clone()]);
        assert!(
            create(&rig, template).failure.unwrap().contains("dcmi_create_vdevice failed with status -8001")
        );
        assert!(rig.path("dev/vdavinci116").exists());

        assert_eq!(destroy(&rig, std::slice::from_ref(&first)).chips[&CHIP], [second]);
        assert!(!rig.path("dev/vdavinci116").exists());
        assert_eq!(rig.logged("vnpu_destroy")[0]["device"], "npu5");
        assert_eq!(create(&rig, template).created, Some(first));
    }
}

#[test]
fn a_create_that_fails_leaves_only_what_was_there() {
    let rig = Rig::started("310p --vnpu npu5=vir02");
    for (conduct, template, status) in
        [("ok", "vir05_1c_8g", "-8001"), ("fail", "vir02", "-8005"), ("fail-after", "vir02", "-8005")]
    {
        rig.sim(&format!("vnpus --create {conduct}"));
        let report = create(&rig, template);
        assert!(report.failure.unwrap().contains(status));
        assert_eq!((report.created, report.chips[&CHIP].len()), (None, 1));
    }
    assert_eq!(
        (rig.logged("vnpu_refused").len(), rig.logged("vnpu_destroy")[0]["vnpu"].as_u64()),
        (3, Some(181))
    );
}

#[test]
fn a_vnpu_in_a_container_and_one_that_only_has_the_id_are_spared() {
    let rig = Rig::started("310p --vnpu npu5=vir02,vir02,vir02");
    let mut vnpus = rig.hardware().chip(CHIP).unwrap().vnpus.clone();
    rig.sim("container 180 in");
    vnpus[1].template = "vir01".to_owned();
    let report = destroy(&rig, &vnpus);
    assert_eq!(report.failure.unwrap(), "vNPU 180: the driver says that a container has it");
    assert_eq!(Vec::from_iter(report.chips[&CHIP].iter().map(|it| it.id.0)), [180, 181]);

    rig.sim("container 180 out");
    rig.sim("vnpus --destroy fail");
    assert!(destroy(&rig, &vnpus).failure.unwrap().contains("dcmi_set_destroy_vdevice failed"));
    rig.sim("lose npu5");
    assert!(destroy(&rig, &vnpus).chips.is_empty());
}
