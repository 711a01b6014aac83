//! `config.ini` and the mapping CSV, as people save and mistype them.

#![cfg(test)]

use std::{fs, path::Path, time::Duration};

use chipmedic_core::{Catalog, Code};
use chipmedic_nvsentinel::{
    settings::{FieldWatch, Flags, Settings, names},
    wire::{Action, Strategy},
};
use clap::{Args, FromArgMatches};

const MINIMAL: &str = "\
[cli]
EnabledEventProcessors = PlatformConnectorEventProcessor
[eventprocessors.platformconnector]
SocketPath = /RUN/100%%.SOCK
[dcgm]
PollIntervalSeconds = 10
";
const REST: &str = "\
ProbeDeadlineSeconds = 2.5
ProbeStoreOnly = false
NvswitchStoreOnly = no
[dcgmfieldsmonitoring]
gputemplimitmonitoringenabled = true
gputemplimitminconsecutivepolls = 3
gpupowerbrakemonitoringenabled = on
gpupowerbrakestoreonly = 1
[dcgmhealthcheck]
SuppressedErrorCodes = DCGM_FR_XID_ERROR,DCGM_FR_CLOCKS_EVENT_THERMAL
MinConsecutivePolls = DCGM_FR_NVLINK_DOWN=4,DCGM_FR_133=2
ImexMonitoringEnabled = true
ConnectivityFailureEscalationThreshold = 20
[dcgmconnectivity]
FailureThreshold = 5
SuccessThreshold = 2
[logging]
LogFormat = %%(message)s
";
const CSV: &str = "\
DCGM_FR_NVLINK_DOWN,RESTART_VM
DCGM_FR_XID_ERROR,NONE
GPU_TEMP_HW_SLOWDOWN_VIOLATION,CONTACT_SUPPORT
";

fn ini() -> String {
    format!("{MINIMAL}{REST}")
}

fn catalog() -> Catalog {
    let codes = ["dcgm:NVLINK_DOWN", "dcgm:XID_ERROR", "dcgm:CLOCK_THROTTLE_THERMAL", "gpu:THERMAL_MARGIN"];
    let entry = |code| format!("[\"{code}\"]\nlevel = \"note\"\nends = \"clears\"\nmeaning = \"m\"\n");
    Catalog::new(&[&codes.map(entry).concat()]).unwrap()
}

fn flags(ini: &Path, csv: &Path) -> Flags {
    let rest = "m --dcgm-addr=a:1 --port=0 --state-file=s --dcgm-k8s-service-enabled=1";
    let files =
        ["--config-file", ini.to_str().unwrap(), "--dcgm-error-mapping-config-file", csv.to_str().unwrap()];
    let command = Flags::augment_args(clap::Command::new("m"));
    Flags::from_arg_matches(&command.get_matches_from(rest.split(' ').chain(files))).unwrap()
}

/// Messages name the files `i.ini` and `m.csv`, without their folder.
fn load(ini: impl AsRef<[u8]>, csv: impl AsRef<[u8]>) -> Result<Settings, String> {
    let dir = tempfile::tempdir().unwrap();
    let flags = flags(&dir.path().join("i.ini"), &dir.path().join("m.csv"));
    fs::write(&flags.config_file, ini).unwrap();
    fs::write(&flags.dcgm_error_mapping_config_file, csv).unwrap();
    let short = |text: &String| text.replace(&format!("{}/", dir.path().display()), "");
    let mut settings = Settings::load(&flags, Some("n1"), &catalog()).map_err(|e| short(&e.to_string()))?;
    settings.warnings = settings.warnings.iter().map(short).collect();
    Ok(settings)
}

fn code(text: &str) -> Code {
    text.parse().unwrap()
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[track_caller]
fn assert_says(message: &str, place: &str, cause: &str) {
    assert!(message.starts_with(&format!("{place}: ")) && message.contains(cause), "{message}");
}

#[track_caller]
fn assert_warnings(settings: &Settings, expected: &[(&str, &str)]) {
    assert_eq!(settings.warnings.len(), expected.len(), "{:#?}", settings.warnings);
    for (warning, (place, cause)) in settings.warnings.iter().zip(expected) {
        assert_says(warning, place, cause);
    }
}

#[test]
fn every_key_is_read() {
    let expected = Settings {
        poll: secs(10),
        probe_deadline: Some(Duration::from_millis(2500)),
        probe_store_only: false,
        switch_store_only: false,
        thermal_margin: Some(FieldWatch { store_only: false, min_duration: secs(30) }),
        power_brake: Some(FieldWatch { store_only: true, min_duration: secs(0) }),
        suppressed: [code("dcgm:XID_ERROR"), code("dcgm:CLOCK_THROTTLE_THERMAL")].into(),
        min_duration: [(code("dcgm:NVLINK_DOWN"), secs(40)), (code("dcgm:133"), secs(20))].into(),
        imex: true,
        failure_after: secs(50),
        success_after: secs(20),
        escalate_after: Some(secs(200)),
        socket: "/RUN/100%.SOCK".into(),
        actions: [
            (code("dcgm:NVLINK_DOWN"), Action::RestartVm),
            (code("dcgm:XID_ERROR"), Action::None),
            (code("gpu:THERMAL_MARGIN"), Action::ContactSupport),
        ]
        .into(),
        strategy: Strategy::ExecuteRemediation,
        token_path: None,
        node_name: "n1".to_owned(),
        warnings: Vec::new(),
    };
    assert_eq!(load(ini(), CSV), Ok(expected));
}

#[test]
fn absent_keys_have_defaults_and_zero_means_off() {
    let s = load(MINIMAL, CSV).unwrap();
    assert_eq!((s.probe_deadline, s.failure_after, s.success_after), (Some(secs(30)), secs(120), secs(0)));
    assert_eq!((s.probe_store_only, s.switch_store_only, s.imex), (true, true, false));
    assert_eq!((s.thermal_margin, s.power_brake, s.escalate_after), (None, None, None));

    let s = load(ini().replace("2.5", "0").replace("= 20", "= 0"), CSV).unwrap();
    assert_eq!((s.probe_deadline, s.escalate_after), (None, None));
}

#[test]
fn how_a_file_is_saved_changes_nothing() {
    let forms: [fn(&str) -> Vec<u8>; 10] = [
        |t| format!("\u{feff}{t}").into(),
        |t| t.replace('\n', "\r\n").into(),
        |t| t.replace('\n', "\r").into(),
        |t| t.replace('\n', " \t\n\n\u{a0}\n").into(),
        |t| format!("  {}", t.replace('\n', "\n  ")).into(),
        |t| t.replace('\n', " # why, and; so on\n; a \"remark\n").into(),
        |t| t.to_uppercase().replace(',', ";").replace('\n', ";\n").into(),
        |t| [b"# caf\xe9\n", t.trim_end().as_bytes()].concat(),
        |t| format!("\u{feff}{t}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |t| format!("\u{feff}{t}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    let clean = load(ini(), CSV).unwrap();
    for (index, form) in forms.iter().enumerate() {
        assert_eq!(load(form(&ini()), form(CSV)).as_ref(), Ok(&clean), "form {index}");
    }
}

#[test]
fn how_the_ini_is_typed_changes_nothing() {
    let clean = load(ini(), CSV).unwrap();
    for (from, to) in [
        (" = ", ":"),
        (" = ", "\t=\t"),
        (" = ", " =\n    "),
        ("\n", " ; a remark, no more\n"),
        (",", " , "),
        (",", "; "),
        (",", ",\n\n  # a remark\n  "),
        (",", "\n\t"),
        ("=4", " = 4"),
        ("ProbeStoreOnly", "    probestoreonly"),
        ("[dcgm]", "  [ DCGM ]"),
        ("= 10", "= \"10\" ; seconds"),
        ("= 10", "= 10.0"),
        ("= /RUN/100%%.SOCK", "= '/RUN/100%.SOCK'"),
        (
            "DCGM_FR_XID_ERROR,DCGM_FR_CLOCKS_EVENT_THERMAL",
            "[dcgm_fr_xid_error DCGM_FR_CLOCK_THROTTLE_THERMAL]",
        ),
        ("DCGM_FR_NVLINK_DOWN=4,DCGM_FR_133=2", "\"DCGM_FR_NVLINK_DOWN=4\", '133=2',"),
        ("ProbeStoreOnly = false", "ProbeStoreOnly = false\nProbeStoreOnly = OFF"),
        ("SuccessThreshold = 2", "[DEFAULT]\nSuccessThreshold = 2\nFailureThreshold = 9"),
    ] {
        assert_eq!(load(ini().replace(from, to), CSV).as_ref(), Ok(&clean), "{to:?}");
    }
}

#[test]
fn how_the_csv_is_typed_changes_nothing() {
    let clean = load(MINIMAL, CSV).unwrap();
    let quoted = |text: &str| text.lines().map(|line| format!("\"{line}\"\n")).collect::<String>();
    for csv in [
        format!("error_code,recommended_action\n{CSV},,\n"),
        format!("sep=;\nOur GPU actions;;\n;;\nCode;Action\n{}", CSV.replace(',', ";")),
        format!("{CSV}{CSV}#DCGM_FR_XID_ERROR,RESTART_BM\n"),
        CSV.to_lowercase(),
        CSV.replace("DCGM_FR_XID_ERROR,NONE", "NONE,DCGM_FR_XID_ERROR"),
        CSV.replace(',', " , "),
        CSV.replace(',', "\t\t"),
        CSV.replace(',', "\t,\t"),
        CSV.replacen(',', ";", 1),
        CSV.replace('\n', " ; why\n"),
        CSV.replace('\n', ",\"a note,\non two lines\"\n"),
        CSV.replace('\n', ",\"never closed\n"),
        quoted(CSV),
        quoted(&CSV.replace(',', "\", \"")),
    ] {
        assert_eq!(load(MINIMAL, &csv).as_ref(), Ok(&clean), "{csv}");
    }
}

#[test]
fn a_bad_ini_is_refused_with_line_and_cause() {
    for (from, to, line, cause) in [
        ("= 10", "= 0", 6, "from 1 to 86400"),
        ("= 10", "= 86401", 6, "from 1 to 86400"),
        ("= 10", "= 10;30", 6, "\"10;30\""),
        ("= 10", "= 1.000", 6, "\"1.000\""),
        ("= 10", "= 10\n  20", 7, "second value"),
        ("= 10", "= 10\npollintervalseconds = 20", 7, "another value on line 6"),
        ("PollIntervalSeconds", "PollInterval", 5, "PollIntervalSeconds is missing"),
        ("2.5", "NaN", 7, "\"NaN\""),
        ("2.5", "-1", 7, "\"-1\""),
        ("2.5", "1e300", 7, "\"1e300\""),
        ("2.5", "2,5", 7, "\"2,5\""),
        ("= false", "= flase", 8, "ProbeStoreOnly: \"flase\" is neither"),
        ("= false", "=", 8, "\"\" is neither"),
        ("= false", "false", 8, "cannot read"),
        ("= 5", "= 0", 21, "from 1 to 1000000"),
        ("= 5", "= 1000001", 21, "from 1 to 1000000"),
        ("ERROR,", "ERROR ; ", 16, "separator or start a comment"),
        ("[cli]\n", "", 1, "in no section"),
        ("[dcgm]", "[dcgm", 5, "cannot read"),
        ("= PlatformConnectorEventProcessor", "= Kubernetes", 2, "unknown event processor"),
        ("= PlatformConnectorEventProcessor", "=", 2, "empty"),
        ("/RUN/100%%.SOCK", "", 4, "empty"),
        ("/RUN/", "%(dir)s/", 4, "another key"),
        ("/RUN/", "\"/RUN/", 4, "unmatched quote"),
    ] {
        let error = load(ini().replace(from, to).replace('\n', "\r\n"), CSV).unwrap_err();
        assert_says(&error, &format!("i.ini:{line}"), cause);
    }
}

#[test]
fn a_bad_csv_is_refused_with_line_and_cause() {
    for (csv, place, cause) in [
        (&*CSV.replace("RESTART_VM", "RESTRAT_VM"), "m.csv:1", "unknown action \"RESTRAT_VM\""),
        ("code,action\r\n\r\nDCGM_FR_NEW,NON\r\n", "m.csv:3", "unknown action \"NON\""),
        (&CSV.replace("NONE", "CUSTOM"), "m.csv:2", "CUSTOM"),
        (&CSV.replace(",NONE", ""), "m.csv:2", "no action"),
        (&CSV.replace("NONE", ",NONE"), "m.csv:2", "no action"),
        (&CSV.replace("NONE", "NONE;RESTART_VM"), "m.csv:2", "two actions"),
        (&CSV.replace("NONE", "\0"), "m.csv:2", "not text"),
        ("code,action\n", "m.csv", "no rows"),
        (&" ".repeat((4 << 20) + 1), "m.csv", "4 MiB"),
        (&CSV.repeat(3334), "m.csv", "more than 10000 lines"),
    ] {
        assert_says(&load(MINIMAL, csv).unwrap_err(), place, cause);
    }
}

#[test]
fn what_is_unknown_in_the_ini_is_a_warning() {
    let more = "\
NewKey = 1
FailureThreshold = 1
[dcgmhealthcheck]
SuppressedErrorCodes = DCGM_FR_NEW,
  nonsense, 132, 133
MinConsecutivePolls = DCGM_FR_XID_ERROR=x, 133=1, 133=2
[uptimelimit]
Enabled = true
MaxUptimeHours = 1
";
    let settings = load(format!("{MINIMAL}{more}"), CSV).unwrap();
    assert_warnings(
        &settings,
        &[
            ("i.ini:7", "unknown key \"NewKey\" in [dcgm]"),
            ("i.ini:8", "belongs under [dcgmconnectivity]"),
            ("i.ini:10", "unknown code name \"DCGM_FR_NEW\""),
            ("i.ini:11", "\"nonsense\" is not a code name"),
            ("i.ini:11", "code 132 has a name"),
            ("i.ini:12", "\"DCGM_FR_XID_ERROR=x\" is skipped"),
            ("i.ini:12", "overrides an earlier count"),
            ("i.ini:14", "[uptimelimit] is not supported"),
        ],
    );
    assert_eq!(settings.suppressed, ["dcgm:NEW", "dcgm:132", "dcgm:133"].map(code).into());
    assert_eq!(settings.min_duration, [(code("dcgm:133"), secs(20))].into());
}

#[test]
fn unknown_and_repeated_rows_are_warnings() {
    let more = "DCGM_FR_NEW,NONE\nDCGM_FR_XID_ERROR,RESTART_BM\nDCGM_FR_OK,NONE\n";
    let settings = load(MINIMAL, format!("DCMG_FR_TYPO,NONE\n{CSV}{more}")).unwrap();
    assert_warnings(
        &settings,
        &[("m.csv:1", "not a code name"), ("m.csv:5", "unknown code name"), ("m.csv:6", "NONE on line 3")],
    );
    assert_eq!(settings.actions[&code("dcgm:NEW")], Action::None);
    assert_eq!(settings.actions[&code("dcgm:XID_ERROR")], Action::RestartBm);
}

#[test]
fn a_codes_first_name_wins_in_either_order() {
    let rows = ["DCGM_FR_CLOCK_THROTTLE_THERMAL,NONE\n", "DCGM_FR_CLOCKS_EVENT_THERMAL,REPLACE_VM\n"];
    for csv in [[rows[0], rows[1]], [rows[1], rows[0]]] {
        let settings = load(MINIMAL, csv.concat()).unwrap();
        assert_eq!(settings.actions, [(code("dcgm:CLOCK_THROTTLE_THERMAL"), Action::None)].into());
        assert_warnings(&settings, &[]);
    }
}

#[test]
fn names_go_both_ways() {
    for (name, ours) in [
        ("DCGM_FR_NVLINK_DOWN", "dcgm:NVLINK_DOWN"),
        ("DCGM_FR_133", "dcgm:133"),
        ("GPU_HW_POWER_BRAKE_VIOLATION", "gpu:POWER_BRAKE"),
        ("GPU_SOMETHING_NEW", "gpu:SOMETHING_NEW"),
    ] {
        assert_eq!(names::code(name), Some(code(ours)));
        assert_eq!(names::name(&code(ours)), name);
    }
    for name in ["", "DCGM_FR_", "DCGM_FR_A B", "code", "-1"] {
        assert_eq!(names::code(name), None, "{name}");
    }
}

#[test]
fn node_name_strategy_and_files_are_required() {
    let dir = tempfile::tempdir().unwrap();
    let mut flags = flags(&dir.path().join("absent"), dir.path());
    let error = |flags: &Flags, node| Settings::load(flags, node, &catalog()).unwrap_err().to_string();
    assert!(error(&flags, None).starts_with("NODE_NAME"));
    assert!(error(&flags, Some(" ")).starts_with("NODE_NAME"));
    assert_says(&error(&flags, Some("n1")), flags.config_file.to_str().unwrap(), "cannot be read");
    flags.processing_strategy = "STORE".to_owned();
    assert_says(&error(&flags, Some("n1")), "--processing-strategy", "STORE_ONLY");
}

#[test]
#[ignore = "needs ../shared"]
fn reference_files_warn_only_of_codes_missing_from_the_test_catalog() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/nvidia");
    let flags = flags(&dir.join("config.ini"), &dir.join("dcgmerrorsmapping.csv"));
    let settings = Settings::load(&flags, Some("n1"), &catalog()).unwrap();
    assert_eq!((settings.poll, settings.actions.len()), (secs(15), 134 - 3));
    assert_eq!(settings.actions[&code("dcgm:CLOCK_THROTTLE_THERMAL")], Action::None);
    assert!(settings.warnings.iter().all(|warning| warning.contains("unknown code name")));
}

fn assert_placed(outcome: Result<Settings, String>, file: &str) {
    for message in outcome.map_or_else(|error| vec![error], |settings| settings.warnings) {
        chipmedic_fuzz::assert_plain(&message);
        assert!(message.starts_with(file), "{message}");
    }
}

#[test]
fn fuzz_an_ini_is_read_or_gets_a_place_and_a_plain_cause() {
    chipmedic_fuzz::mutations(&[&ini()], |bytes| assert_placed(load(bytes, CSV), "i.ini:"));
}

#[test]
fn fuzz_a_csv_is_read_or_gets_a_place_and_a_plain_cause() {
    let sheet = "code;action;note\n\"DCGM_FR_XID_ERROR\";NONE;\"a\nb\"\n133\tRESTART_BM\n";
    chipmedic_fuzz::mutations(&[CSV, sheet], |bytes| assert_placed(load(MINIMAL, bytes), "m.csv:"));
}

#[test]
fn fuzz_every_row_counts_in_any_mix_of_spellings() {
    use chipmedic_fuzz::{cases, pick, saved};
    let clean = load(ini(), CSV).unwrap();
    cases(|rng| {
        let mut respelt = |text: &str, mark: &str, marks: &[&str]| {
            let line = |line: &str| {
                let line = line.replacen(mark, pick(marks, rng), 1);
                line + pick(&["\n", " \n", "\n\n", "\n# a remark\n"], rng)
            };
            text.lines().map(line).collect::<String>()
        };
        let (ini, csv) =
            (respelt(&ini(), " = ", &["=", ": ", "\t= "]), respelt(CSV, ",", &[",", ";", "\t", " | "]));
        assert_eq!(load(saved(&ini, rng), saved(&csv, rng)).as_ref(), Ok(&clean));
    });
}
