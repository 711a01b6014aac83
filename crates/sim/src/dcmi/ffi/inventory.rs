//! Which cards and chips there are, and how their ids map to one another.

use super::boundary::{Out, driver_calls};
use crate::{
    ascend::operations::change,
    dcmi::{Address, Failure, Outcome, View},
    node::hardware_log,
    state::ascend::Model,
};

const SINGLE_DIE: u32 = 1;

driver_calls! {
    node {
        dcmi_get_dcmi_version(text: Out<u8>, capacity: i32) => version;
        dcmiv2_get_dcmi_version(text: Out<u8>, capacity: i32) => version;
        dcmi_get_card_list(count: Out<i32>, list: Out<i32>, capacity: i32) => cards;
        dcmiv2_get_device_list(list: Out<i32>, count: Out<i32>, capacity: i32) => devices;
        dcmiv2_get_all_device_count(count: Out<i32>) => expected_count;
        dcmi_get_device_num_in_card(card: i32, count: Out<i32>) => dies_on_card;
        dcmi_get_device_logic_id(logic: Out<i32>, card: i32, die: i32) => logic_of_die;
        dcmi_get_card_id_device_id_from_logicid(card: Out<i32>, die: Out<i32>, logic: u32) => die_of_logic;
        dcmi_get_device_phyid_from_logicid(logic: u32, physical: Out<u32>) => physical_of_logic;
        dcmiv2_get_chip_phy_id_by_dev_id(logic: u32, physical: Out<u32>) => physical_of_logic;
        dcmi_get_device_logicid_from_phyid(physical: u32, logic: Out<u32>) => logic_of_physical;
        dcmiv2_get_dev_id_by_chip_phy_id(physical: u32, logic: Out<u32>) => logic_of_physical;
        dcmi_get_npu_work_mode(card: i32, mode: Out<u8>) => work_mode;
        dcmi_get_multi_die_policy(policy: Out<u32>) => die_policy;
        dcmi_set_multi_die_policy(policy: u32) => set_die_policy;
    }
    chip {
        dcmi_get_netdev_brother_device => brother(brother_card: Out<i32>);
    }
}

fn version(view: &View, text: Out<u8>, capacity: i32) -> Outcome {
    text.put_text(&view.state.driver_version, capacity)
}

fn cards(view: &View, count: Out<i32>, list: Out<i32>, capacity: i32) -> Outcome {
    let cards = view.cards();
    list.put_all(&cards, capacity)?;
    count.put_count(cards.len())
}

fn devices(view: &View, list: Out<i32>, count: Out<i32>, capacity: i32) -> Outcome {
    let ids: Vec<_> = view.listed().map(|chip| chip.logic.into()).collect();
    list.put_all(&ids, capacity)?;
    count.put_count(ids.len())
}

fn expected_count(view: &View, count: Out<i32>) -> Outcome {
    count.put_count(view.expected().count())
}

fn dies_on_card(view: &View, card: i32, count: Out<i32>) -> Outcome {
    count.put_count(view.dies_on(card)?)
}

fn logic_of_die(view: &View, logic: Out<i32>, card: i32, die: i32) -> Outcome {
    logic.put(view.chip(Address::OnCard { card, die })?.logic.into())
}

fn die_of_logic(view: &View, card: Out<i32>, die: Out<i32>, logic: u32) -> Outcome {
    let chip = view.chip(Address::Logic(logic.into()))?;
    card.put(chip.card)?;
    die.put(chip.die)
}

fn physical_of_logic(view: &View, logic: u32, physical: Out<u32>) -> Outcome {
    physical.put(view.chip(Address::Logic(logic.into()))?.physical.into())
}

fn logic_of_physical(view: &View, physical: u32, logic: Out<u32>) -> Outcome {
    logic.put(view.chip(Address::Physical(physical))?.logic.into())
}

fn work_mode(view: &View, card: i32, mode: Out<u8>) -> Outcome {
    view.only_on(&[Model::A1])?;
    view.dies_on(card)?;
    mode.put(view.server.work_mode as u8)
}

fn die_policy(view: &View, policy: Out<u32>) -> Outcome {
    view.only_on(&[Model::A3])?;
    policy.put(view.server.die_policy)
}

fn set_die_policy(view: &View, policy: u32) -> Outcome {
    view.only_on(&[Model::A3])?;
    if policy > SINGLE_DIE {
        return Err(Failure::BadArgument);
    }
    Ok(change(view.node, |node| {
        node.server.die_policy = policy;
        hardware_log::record(view.node, hardware_log::Event::DiePolicySet { policy })
    })?)
}

fn brother(view: &View, address: Address, brother_card: Out<i32>) -> Outcome {
    view.only_on(&[Model::A3])?;
    brother_card.put(view.chip(address)?.card ^ 1)
}
