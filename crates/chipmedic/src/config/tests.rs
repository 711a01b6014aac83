//! The configuration file as a whole: defaults, hints and `config show`.

use std::collections::BTreeSet;

use chipmedic_agent::{
    config::{Config, ConfigError, ConfigFile, Fallback, recovery::RecoverySection},
    spelling::nearest_code,
};
use chipmedic_core::{Catalog, Code};
use chipmedic_kubernetes::KubernetesSection;
use chipmedic_nvidia::{
    backend::{DcgmSection, NvmlSection},
    nvml::ResetCommand,
};

use super::*;
use crate::backends;

fn load(text: &str, catalog: Catalog) -> Result<Loaded, ConfigError> {
    Loaded::parse(ConfigFile { path: "c".into(), text: text.to_owned() }, catalog)
}

fn parse(text: &str) -> Result<Config, ConfigError> {
    load(text, backends::all().catalog().unwrap()).map(|loaded| loaded.config)
}

fn effective(text: &str) -> Effective {
    let loaded = load(text, backends::all().catalog().unwrap()).unwrap();
    Effective::of(&loaded, loaded.mode(None))
}

fn heading(section: &str) -> String {
    if section.is_empty() { String::new() } else { format!("[{section}]\n") }
}

#[test]
fn the_table_has_exactly_the_keys_that_are_accepted() {
    let sections = tables();
    for section in &sections {
        let complaint = parse(&(heading(&section.name) + "zzzzzzzzzz = 1")).unwrap_err().to_string();
        let accepted: BTreeSet<&str> = complaint.split('`').skip(3).step_by(2).collect();
        let inner = sections.iter().map(|it| it.name.as_str()).chain(["faults"]).filter_map(|name| {
            let (outer, inner) = name.rsplit_once('.').unwrap_or(("", name));
            (outer == section.name && !inner.is_empty()).then_some(inner)
        });
        assert_eq!(
            accepted,
            section.keys.iter().map(|key| key.name.as_str()).chain(inner).collect(),
            "{complaint}"
        );
    }
}

#[test]
fn every_default_is_valid_and_is_the_one_in_use() {
    let mut text = String::new();
    for section in tables() {
        text += &heading(&section.name);
        for key in &section.keys {
            match (&key.fallback, key.name.as_str()) {
                (Fallback::Value(value) | Fallback::Usually(value, _), name) => {
                    text += &format!("{name} = {value}\n")
                }
                (_, name @ ("withdraw" | "command")) => text += &format!("{name} = ['true']\n"),
                (_, name @ "url_file") => text += &format!("{name} = '/url'\n"),
                _ => {}
            }
        }
    }
    let (stated, usual) = (parse(&text).unwrap(), RecoverySection::default());
    let same =
        |a: &dyn std::fmt::Debug, b: &dyn std::fmt::Debug| assert_eq!(format!("{a:?}"), format!("{b:?}"));
    same(
        &stated.get::<DcgmSection>().unwrap().settings().unwrap(),
        &DcgmSection::default().settings().unwrap(),
    );
    same(&stated.get::<NvmlSection>().unwrap().reset_command.unwrap(), &ResetCommand::default());
    same(&stated.get::<KubernetesSection>().unwrap(), &KubernetesSection::default());
    same(&stated.get::<RecoverySection>().unwrap().policy, &usual.policy);
    same(
        &stated.get::<RecoverySection>().unwrap().waits.over(Default::default()),
        &usual.waits.over(Default::default()),
    );
}

#[test]
fn what_is_shown_means_what_was_written() {
    for text in [
        "",
        "[[self_test.outside]]\nrecipe = 'dcgmi'\n[[self_test.outside]]\nvendor = 'ascend'\ncommand = ['a']",
        "listen = '127.0.0.1:1'\nnode_name = \"a\\nb\\\"\"\n[nvml]\n[dcgm]\nembedded = true\n[ascend]\n[nvsentinel]",
        "mode = 'recover'\nrecovery.waits.boot = '1m'\nmindcluster = {}\n[hooks]\nwithdraw = ['a b', \"'\"]\n\
         [evictions.policies]\n'a-*' = '1h'\n[reboot]\nsentinel = '/s'\n[faults.'XID:13'.repeating]\ntimes = 2\nwithin = '1h'\nlevel = 'retire'",
    ] {
        let shown = effective(text).to_toml();
        assert_eq!(effective(text).differences(&effective(&shown)), [""; 0], "{shown}");
        assert_eq!(effective(text).to_json().unwrap(), effective(&shown).to_json().unwrap());
    }
}

#[test]
fn a_slip_gets_a_hint() {
    for (text, hint) in [
        ("lisen = 1", "c:1: unknown field `lisen`; did you mean `listen`?"),
        ("\nmode\u{a0}= 'protect'", "the line has U+00A0 in place of a plain space or quote"),
        ("mode = \u{201c}protect\u{201d}", "the line has U+201C in place of a plain space or quote"),
        ("[self_test.outside]", "each table of a list has two brackets around its name"),
        ("[kubernets]", "did you mean `kubernetes`?"),
        ("bootGrace = '1m'", "did you mean `boot_grace`?"),
        ("[recovery.waits]\nsetle = '1s'", "c:2: unknown field `setle`; did you mean `settle`?"),
        ("[mindcluster]\nvulcano = true", "did you mean `volcano`?"),
        (
            "[evictions.policies]\na = '1h'\nb = '30'",
            "c:3: \"30\" is no eviction policy: a duration needs a unit, such as 30s or 10m",
        ),
        (
            "[evictions.limits]\n'*' = '1h'\nml_team = '1h'",
            "c:3: \"ml_team\" is no namespace: that has up to 63 small letters, digits and inner dashes, \
             and a pattern ends with `*`",
        ),
        ("evictions.policies.prod- = 'never'", "and a pattern ends with `*`"),
        ("evictions.limits.'*-a' = '1h'", "and a pattern ends with `*`"),
        ("[evictions]\npolicy = {}", "did you mean `policies`?"),
        ("[brake]\nmode = 'protect'", "it belongs above the first section"),
        ("nvsentinel = []", "c:1: this must be a section, as in [nvsentinel]"),
        ("attempts = 1", "it belongs under [recovery] or under [reboot]"),
        ("mode = 'Recovery'", "did you mean `recover`?"),
        ("mode = 'fix'", "expected one of `observe`, `protect`, `recover`"),
        ("[nvsentinel]\nstrategy = 'store-only'", "did you mean `STORE_ONLY`?"),
        ("faults.'xid:79'.level = 'reset_idle'", "did you mean `reset-idle`?"),
        ("faults.'xid:79'.levle = 'note'", "did you mean `level`?"),
        ("faults.'xid:79'.ends = 'rebot'", "did you mean `reboot`?"),
        ("faults.xid79.level = 'note'", "did you mean `xid:79`?"),
        ("faults.'dgcm:NVLINK_DOWN'.level = 'note'", "did you mean `dcgm:NVLINK_DOWN`?"),
    ] {
        let complaint = parse(text).unwrap_err().to_string();
        assert!(complaint.ends_with(hint), "{text}: {complaint}");
    }
}

#[test]
fn a_wrong_outside_test_is_refused_with_its_line() {
    for (keys, complaint) in [
        ("recipe = 'dcgm'", "c:3: unknown recipe `dcgm`; did you mean `dcgmi`?"),
        ("vendor = 'intel'", "c:3: unknown vendor `intel`, expected one of `ascend`, `nvidia`"),
        ("command = ['a']", "c:3: an outside test needs a `recipe`, or a `vendor` and a `command`"),
        ("recipe = 'dcgmi'\nvendor = 'ascend'", "c:3: the recipe `dcgmi` is for the vendor `nvidia`"),
        ("recipe = 'dcgmi'\ncommand = ['/bin/dcgmi']", "c:3: the command must have the word diag"),
        ("recipe = 'dcgmi'\ncommand = ['env', '-i', 'dcgmi', 'diag', '-g', '1']", "c:3: leave -g out"),
        ("recipe = 'ascend-dmi'\ncommand = ['ascend-dmi', '-r']", "c:3: the command must have the flag -dg"),
        ("recipe = 'ascend-dmi'\ncommand = ['ascend-dmi', '-dg', '-d', '0']", "c:3: leave -d out"),
        ("recipe = 'dcgmi'\ncommand = 'dcgmi diag'", "c:5: this must be a list of words"),
        ("recipe = 'dcgmi'\ndeadline = '0s'", "c:5: this must be between"),
        ("recipy = 'dcgmi'", "c:4: unknown field `recipy`; did you mean `recipe`?"),
    ] {
        let text = format!("[[self_test.outside]]\nrecipe = 'dcgmi'\n[[self_test.outside]]\n{keys}");
        let error = parse(&text).unwrap_err().to_string();
        assert!(error.starts_with(complaint), "{keys}: {error}");
    }
}

#[test]
fn fuzz_a_file_is_shown_as_it_was_meant_or_gets_a_place_and_a_plain_cause() {
    let samples = [
        "mode = 'recover'\nlisten = '127.0.0.1:1'\nnode_name = \"a\"\nboot_grace = '1m'\n[dcgm]\naddress = 'a:1,/b'\n",
        "[hooks]\nwithdraw = ['a', \"b\"]\n[brake]\nslots = 2\nhold = '1h'\n[recovery.waits]\nboot = '90s'\n",
        "[[self_test.outside]]\nrecipe = 'dcgmi'\ncommand = ['a', 'diag']\ndeadline = '1h'\n",
        "[faults]\n'xid:94' = { level = 'restart', ends = '30m' }\n\
         'xid:13'.repeating = { times = 2, within = '1h', level = 'retire' }\n",
    ];
    // The whole catalog would take most of the time.
    let catalog = Catalog::new(&["['xid:13']\nlevel = 'note'\nends = '1m'\nmeaning = 'm'"]).unwrap();
    let load = |text: &str| load(text, catalog.clone()).map(|it| Effective::of(&it, it.mode(None)));
    chipmedic_fuzz::text_mutations(&samples, |text| match load(text) {
        Ok(read) => assert_eq!(read.differences(&load(&read.to_toml()).unwrap()), [""; 0], "{text}"),
        Err(ConfigError(message)) => {
            chipmedic_fuzz::assert_plain(&message);
            assert!(message.starts_with("c:"), "{message}");
        }
    });
}

#[test]
fn codes_are_recognised_however_they_are_written_but_numbers_are_not_guessed() {
    let catalog = backends::all().catalog().unwrap();
    for (text, meant) in [
        ("Xid 79", Some("xid:79")),
        ("79", Some("xid:79")),
        ("xid:079", Some("xid:79")),
        ("zid:79", Some("xid:79")),
        ("ascend:0x8c1fa006", Some("ascend:8C1FA006")),
        ("DCGM_FR_NVLINK_DOWN", Some("dcgm:NVLINK_DOWN")),
        ("dcgm:NVLINK_DWON", Some("dcgm:NVLINK_DOWN")),
        ("xid:7900", None),
        ("ascend:8C1FA0F6", None),
        ("gpu3", None),
        ("", None),
    ] {
        assert_eq!(nearest_code(text, &catalog).as_ref().map(Code::as_str), meant, "{text}");
    }
}
