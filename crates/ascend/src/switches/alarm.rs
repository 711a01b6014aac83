//! A switch fault as the library reports it, and the claims that it leads to.

use chipmedic_core::{Claim, Code};
use serde::{Deserialize, Serialize};

use super::{SwitchCode, plane_down};

/// A switch chip has so many ports to the second layer of switches.
const L2_PORTS: usize = 16;
const PEER_L2: u16 = 2;
const RECOVERED: u8 = 0;
const OCCURRED: u8 = 1;

/// What tells one fault from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site {
    pub kind: u32,
    pub sub_kind: u32,
    pub peer: u16,
    pub peer_port: u16,
    pub chip: u16,
    pub port: u16,
}

/// One fault as the library told it. The probe's description is a list of these. It is stored, so its
/// serde form may only be added to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarm {
    pub site: Site,
    pub severity: u8,
    pub assertion: u8,
    pub raised_at_ms: i64,
}

impl Alarm {
    pub fn code(&self) -> SwitchCode {
        SwitchCode::of(self.site)
    }

    pub(super) fn is_recovery(&self) -> bool {
        self.assertion == RECOVERED
    }
}

/// The ledger has one fault for each code, with the places in its message.
pub fn claims(alarms: &[Alarm]) -> Vec<Claim> {
    let of_alarm = |alarm: &Alarm| {
        let (Site { chip, port, .. }, code) = (alarm.site, alarm.code());
        Claim::new(Code::from(code), format!("{code} on switch chip {chip} (port {port})"))
    };
    let of_plane = |chip| Claim::new(plane_down(), format!("All L2 ports of switch chip {chip} are faulty"));
    alarms.iter().map(of_alarm).chain(cut_off_chips(alarms).into_iter().map(of_plane)).collect()
}

fn cut_off_chips(alarms: &[Alarm]) -> Vec<u16> {
    let to_l2 = alarms.iter().filter(|alarm| alarm.site.peer == PEER_L2 && alarm.assertion == OCCURRED);
    let mut ports: Vec<_> = to_l2.map(|alarm| (alarm.site.chip, alarm.site.port)).collect();
    ports.sort_unstable();
    ports.dedup();
    ports
        .chunk_by(|a, b| a.0 == b.0)
        .filter(|ports| ports.len() >= L2_PORTS)
        .map(|ports| ports[0].0)
        .collect()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn alarm(chip: u16, port: u16) -> Alarm {
        let site = Site { kind: 0x0852_0003, sub_kind: u32::MAX, peer: PEER_L2, peer_port: 0, chip, port };
        Alarm { site, severity: 2, assertion: OCCURRED, raised_at_ms: 1 }
    }

    #[test]
    fn a_plane_is_down_only_with_sixteen_distinct_l2_ports_of_one_chip() {
        let mut alarms: Vec<_> = (0..15).map(|port| alarm(3, port)).collect();
        let like = |port, site: fn(Site) -> Site| Alarm { site: site(alarm(3, port).site), ..alarm(3, port) };
        alarms.extend([
            alarm(4, 15),
            like(0, |site| Site { kind: 1, ..site }),
            like(15, |site| Site { peer: 1, ..site }),
            Alarm { assertion: 2, ..alarm(3, 16) },
        ]);
        assert_eq!(cut_off_chips(&alarms), [0; 0]);
        alarms.push(alarm(3, 17));
        assert_eq!(cut_off_chips(&alarms), [3]);
    }
}
