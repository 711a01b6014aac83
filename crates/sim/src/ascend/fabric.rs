//! How an A5's chips are wired: their URMA devices, and the driver's topology files.
//! The wiring is invented, within what clients are known to look for.

use serde_json::{Value, json};

use crate::state::ascend::{Chip, Form};

pub type Eid = [u8; 16];

/// The port number of the EID that stands for all of a device's ports.
const GROUP: u8 = 0x3f;
const UBOE_MARK: u8 = 0xc0;
const LINK_LOCAL: u8 = 0xfe;
const CARD_PORTS: [u8; 3] = [4, 5, 6];

impl Form {
    /// The EIDs of each URMA device. Some devices are decoys that a client must skip.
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
