//! How an A5's chips are wired: the products, their URMA devices, and the driver's topology files.
//! The wiring is invented, within what clients are known to look for.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::model::SuperPod;
use super::server::{Chip, Server};

pub type Eid = [u8; 16];

/// The port number of the EID that stands for all of a device's ports.
const GROUP: u8 = 0x3f;
const UBOE_MARK: u8 = 0xc0;
const LINK_LOCAL: u8 = 0xfe;
const CARD_PORTS: [u8; 3] = [4, 5, 6];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Form {
    #[default]
    Pod,
    #[value(name = "pod-2d")]
    Pod2d,
    Server,
    SuperServer,
    #[value(name = "server-16")]
    Server16,
    Card,
    #[value(name = "card-4p")]
    Card4p,
}

impl Form {
    /// The board's id, and the mainboard's.
    pub fn boards(self) -> (u32, u32) {
        match self {
            Self::Pod => (0x44, 0x03),
            Self::Pod2d => (0x44, 0x07),
            Self::Server => (0x44, 0x23),
            Self::SuperServer => (0x44, 0x25),
            Self::Server16 => (0x44, 0x27),
            Self::Card => (0x1a, 0x68),
            Self::Card4p => (0x1b, 0x6c),
        }
    }

    /// `usual` is that of a one-dimensional pod.
    fn super_pod(self, usual: SuperPod) -> SuperPod {
        match self {
            Self::Pod => usual,
            Self::Pod2d => SuperPod { kind: 2, ..usual },
            Self::SuperServer => SuperPod { kind: 0, ..usual },
            Self::Server16 => SuperPod { kind: 3, ..usual },
            Self::Server | Self::Card | Self::Card4p => {
                SuperPod { id: u32::MAX, size: u32::MAX, kind: 0, rack: u32::MAX, ..usual }
            }
        }
    }

    /// The EIDs of each URMA device. Some devices are there only to be passed over.
    pub fn urma_devices(self, chip: &Chip) -> Vec<Vec<Eid>> {
        let device = |die: u8, entity: u8, ports: &[u8]| -> Vec<Eid> {
            ports.iter().map(|port| eid(chip, [die << 6 | port, entity, 0], [0, entity])).collect()
        };
        let uboe = [LINK_LOCAL, 198].map(|first| {
            let mut eid = eid(chip, [1 << 6 | 8, first, UBOE_MARK], [chip.physical + 1, 0]);
            (eid[12], eid[13]) = (18, 0);
            eid
        });
        let mesh_die = self.mesh_die(chip);
        let mut devices = vec![
            device(mesh_die, 1, &[0]),
            device(mesh_die, 4, &[GROUP, 0, 3, 4, 5, 6, 7, 8]),
            device(1 - mesh_die, 5, &[7]),
            uboe.to_vec(),
        ];
        match self {
            Self::Pod | Self::Pod2d => {
                devices.extend([device(mesh_die, 2, &[1, 2, GROUP]), device(1 - mesh_die, 2, &[0, GROUP])]);
            }
            Self::Server | Self::SuperServer | Self::Server16 => devices.push(device(0, 3, &[1, GROUP])),
            Self::Card => return Vec::new(),
            Self::Card4p => return card_devices(chip),
        }
        devices
    }

    /// The die whose ports lead straight to the other chips.
    fn mesh_die(self, chip: &Chip) -> u8 {
        u8::from(!matches!(self, Self::Pod | Self::Pod2d) || chip.physical % 8 >= 4)
    }

    pub fn topology(self, chips: &[Chip]) -> Value {
        let (ports, neighbours): (&[u8], u8) = match self {
            Self::Card => (&[], 1),
            Self::Card4p => (&CARD_PORTS, 4),
            _ => (&[0, 3, 4, 5, 6, 7, 8], 8),
        };
        let port = |from: &Chip, to: &Chip| {
            let nth = to.physical % neighbours - u8::from(to.physical > from.physical);
            format!("{}/{}", self.mesh_die(from), ports[usize::from(nth)])
        };
        let mut edges = Vec::new();
        for a in chips {
            let is_later_neighbour =
                |b: &&Chip| b.physical > a.physical && b.physical / neighbours == a.physical / neighbours;
            edges.extend(chips.iter().filter(is_later_neighbour).map(|b| {
                json!({"net_layer": 0, "link_type": "PEER2PEER", "local_a": a.physical,
                    "local_a_ports": [port(a, b)], "local_b": b.physical, "local_b_ports": [port(b, a)]})
            }));
            let to_net = |layer: u8, ports: Vec<String>| json!({"net_layer": layer, "link_type": "PEER2NET", "local_a": a.physical, "local_a_ports": ports});
            let own = 1 + a.physical % 2;
            match self {
                Self::Card => {}
                Self::Card4p => edges.extend([
                    to_net(0, vec![format!("0/{own}"), format!("1/{own}"), "1/4".to_owned()]),
                    to_net(1, vec!["1/7".to_owned()]),
                ]),
                _ => edges.push(to_net(1, vec!["0/1".to_owned(), "0/2".to_owned()])),
            }
        }
        let peers: Vec<_> = chips.iter().map(|chip| json!({"local_id": chip.physical})).collect();
        json!({"version": "2.0", "peer_count": peers.len(), "peer_list": peers, "edge_list": edges})
    }
}

impl Server {
    pub fn super_pod(&self) -> Option<SuperPod> {
        self.model.super_pod().map(|usual| self.form.unwrap_or_default().super_pod(usual))
    }
}

/// A card has another scheme: the function entity is in bytes 6 and 7, and the die and port at the end.
fn card_devices(chip: &Chip) -> Vec<Vec<Eid>> {
    const DIE_1: u8 = 0x04;
    const OUTWARD: u8 = 0x08;
    const CARD_GROUP: u8 = 9;
    let at = |entity: u8, flags: u8, port: u8| eid(chip, [0, 0, entity << 5], [flags, port << 3]);
    let mesh = CARD_PORTS.into_iter().chain([CARD_GROUP]).map(|port| at(0, DIE_1, port));
    vec![mesh.collect(), vec![at(0, 0, 3), at(0, OUTWARD, 7)], vec![at(1, DIE_1, 2)]]
}

fn eid(chip: &Chip, [b5, b6, b7]: [u8; 3], [b14, b15]: [u8; 2]) -> Eid {
    [0, 0, 0, 0, 0, b5, b6, b7, 0, 0x10, 0, chip.physical, 0xdf, 0, b14, b15]
}
