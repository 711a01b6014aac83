//! The story on a node with GPUs, where the agent reports and an operator repairs.

use chipmedic_core::DeviceState::{Faulty, Healthy, Isolated};

use super::Stage;
use crate::control::Verb;

pub fn tell(stage: &mut Stage, model: &str) -> anyhow::Result<()> {
    stage.sim(&format!("new --node {model}"))?;
    stage.step(&format!("The agent starts on a simulated {model} node. No real hardware is touched."))?;
    stage.start(&[], "")?;
    let took = stage.wait_until_all_are_healthy()?;
    stage.show_status()?;
    stage.result(&format!("First verdict after {} ms.", took.as_millis()))?;

    stage.step("A job on gpu5 reads a bad address (Xid 31). That is the job's bug, not the GPU's.")?;
    stage.sim("fault gpu5 xid:31")?;
    stage.wait_until("gpu5", |gpu| gpu.state == Healthy && !gpu.faults.is_empty())?;
    stage.result("Noted. gpu5 stays in service.")?;

    stage.step("gpu3 has a double-bit memory error (Xid 48).")?;
    stage.sim("fault gpu3 xid:48 --until reset")?;
    let took = stage.wait_until("gpu3", |gpu| gpu.state == Faulty)?.as_millis();
    stage.wait_until("gpu3", |gpu| gpu.faults.iter().any(|fault| fault.sources.len() > 1))?;
    stage.show_status()?;
    stage.result(&format!(
        "Reported after {took} ms. The kernel and DCGM both saw it, and it is one fault."
    ))?;

    stage.step("The agent is killed, and starts again.")?;
    stage.start(&[], "")?;
    stage.expect_remembered("gpu3")?;
    stage.result("Its first answer still has gpu3 as faulty.")?;

    stage.step("An operator resets gpu3.")?;
    stage.sim("reset gpu3")?;
    stage.wait_until("gpu3", |gpu| gpu.state == Healthy)?;
    stage.show_events()?;
    stage.result("The fault has ended, and gpu3 is healthy.")?;

    stage.step("The operator distrusts gpu6, isolates it, and later releases it.")?;
    stage.order(Verb::Isolate, "gpu6", "wrong results in a test")?;
    stage.wait_until("gpu6", |gpu| gpu.state == Isolated)?;
    stage.order(Verb::Release, "gpu6", "the test was wrong")?;
    stage.wait_until_all_are_healthy()?;
    stage.show_events()?;
    Ok(stage.result("Every device is in service.")?)
}
