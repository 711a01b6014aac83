//! The story on a node with NPUs, where the agent repairs.

use chipmedic_core::DeviceState::{Faulty, Healthy, Isolated};

use super::Stage;

const CONFIG: &str = "[recovery.waits]\nidle = '10s'";

pub fn play(stage: &mut Stage, model: &str) -> anyhow::Result<()> {
    stage.sim(&format!("new --node {model} --speed 10 --reset-time 15s"))?;
    stage.step(&format!(
        "The agent starts on a simulated {model} node, whose time runs ten times faster. No real hardware is touched."
    ))?;
    stage.begin(CONFIG)?;

    stage.step("npu5 has a fault that passes by itself.")?;
    stage.sim("fault npu5 ascend:80C98008")?;
    stage.wait_until("npu5", |npu| npu.state == Faulty)?;
    stage.sim("clear npu5")?;
    stage.wait_until("npu5", |npu| npu.state == Healthy)?;
    stage.show_events()?;
    stage.result("npu5 was out of service for a moment. Nothing was reset.")?;

    stage.step("npu3 has a fault that needs a reset, but a job still runs on it.")?;
    stage.sim("busy npu3 2")?;
    stage.sim("fault npu3 ascend:8C1FA006 --until reset")?;
    stage.wait_until("npu3", |npu| npu.waiting_kind.as_deref() == Some("process"))?;
    stage.show_explanation("npu3")?;
    stage.result("No reset under a running process.")?;

    stage.restart_and_expect_faulty("npu3")?;

    stage.step("The job ends.")?;
    stage.sim("busy npu3 0")?;
    stage.wait_until_all_are_healthy()?;
    stage.show_events()?;
    let seen = stage.last_reset()?;
    stage.result(&format!("All are back in service. {seen}"))?;

    stage.step("npu6 has a fault that no reset cures.")?;
    stage.sim("fault npu6 ascend:8C1FA006 --until never")?;
    stage.wait_until("npu6", |npu| npu.state == Isolated)?;
    stage.show_events()?;
    stage.result("Only npu6 is isolated, and it is not reset again.")?;

    stage.step("A technician mends npu6.")?;
    stage.sim("clear npu6")?;
    stage.wait_until_all_are_healthy()?;
    stage.show_events()?;
    Ok(stage.result("It reads clean, so it has returned by itself.")?)
}
