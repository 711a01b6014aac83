//! What containers need on small boards, whose driver has more device nodes than a server's.

use std::collections::BTreeSet;

use chipmedic_ascend::hardware::{CardType, Hardware};

use super::{refusal::Refusal, view::View};
use crate::{Runtime, Slicing};

const SOC: &str = "Atlas 200I SoC A1";
pub const MANAGER: &str = "/dev/davinci_manager";
const CONTAINERS_MANAGER: &str = "/dev/davinci_manager_docker";

const SOC_REQUIRED: &str =
    "log_drv memory_bandwidth spi_smbus svm0 sys ts_aisle upgrade user_config vdec vpc";
const SOC_OPTIONAL: &str = "event_sched xsmem_dev";
const OPTIONAL_ON_310B: &str = "acodec ai ao hdmi log_drv pngd svm0 sys ts_aisle upgrade vdec venc vo vpc";
const OPTIONAL_ON_EDGE: &str = "event_sched hi_dvpp log_drv memory_bandwidth svm0 ts_aisle upgrade";

fn is_soc(hardware: &Hardware) -> bool {
    let mut products = hardware.chips.iter().filter_map(|chip| chip.product.as_deref()).peekable();
    products.peek().is_some() && products.all(|product| product == SOC)
}

/// The Ascend runtime serves neither mixed cards nor the SoC, even where it is installed.
pub fn runtime(view: &View) -> Runtime {
    if view.options.slicing == Slicing::MixedInsert || is_soc(&view.inventory.hardware) {
        Runtime::Plain
    } else {
        view.options.runtime
    }
}

/// The host's node that a container gets as its manager.
pub fn manager(view: &View) -> &'static str {
    let has_own = view.inventory.hardware.card == CardType::Ascend310B
        && view.options.on_node(CONTAINERS_MANAGER).exists();
    if has_own { CONTAINERS_MANAGER } else { MANAGER }
}

pub fn nodes(view: &View) -> Result<BTreeSet<String>, Refusal> {
    let paths = |applies: bool, names: &'static str| {
        names.split(' ').filter(move |_| applies).map(|name| format!("/dev/{name}"))
    };
    let exists = |path: &String| view.options.on_node(path).exists();
    let hardware = &view.inventory.hardware;
    if let Some(missing) = paths(is_soc(hardware), SOC_REQUIRED).find(|path| !exists(path)) {
        return Err(Refusal::NoNode(missing));
    }
    let wanted = paths(is_soc(hardware), SOC_REQUIRED)
        .chain(paths(is_soc(hardware), SOC_OPTIONAL))
        .chain(paths(hardware.card == CardType::Ascend310B, OPTIONAL_ON_310B))
        .chain(paths(view.options.edge, OPTIONAL_ON_EDGE));
    Ok(wanted.filter(exists).collect())
}
