use std::{io::Write, os::unix::fs::PermissionsExt, process::Stdio};

use super::*;

fn sample() -> Vec<Value> {
    vec![
        status("a", 0.0),
        fault("a", "gpu0", "xid:48", [1.0, 2.0], 5.0),
        fault("故障", "gpu1", "xid:79", [3.0, 9.0], 5.0),
    ]
}

#[test]
fn the_newest_record_of_an_incident_wins_and_a_reused_id_is_another_incident() {
    let saved_on = |saved| fault("a", "gpu0", "xid:48", [1.0, 4.0], saved);
    let folder = Folder::with(&[saved_on(2.0), saved_on(3.0)]);
    folder.write("later.json", lines(&[saved_on(7.0), fault("a", "gpu0", "xid:48", [5.0, 6.0], 7.0)]));
    assert_eq!(folder.json(0.0, "saved.json saved.json")["lost_gpu_hours"], 48.0);
    for files in ["saved.json later.json", "later.json saved.json"] {
        let history = folder.json(0.0, files);
        assert_eq!([&history["faults"], &history["time_to_repair"]["open"]], [2, 0]);
        assert_eq!(history["lost_gpu_hours"], 96.0);
    }
}

#[test]
fn files_give_the_same_figures_however_they_were_saved() {
    let (records, folder) = (sample(), Folder::with(&sample()));
    let (plain, expected) = (lines(&records), folder.json(0.0, "saved.json"));
    assert_eq!(expected["lost_gpu_hours"], 72.0);
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n\r\n"));
    let forms: [Vec<u8>; 7] = [
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.repeat(2).into(),
        plain.replace('\n', "").into(),
        records.iter().map(|it| format!("{it:#}\n")).collect::<String>().into(),
        format!("{:#}\n[]\n", json!(records)).into(),
    ];
    for form in forms {
        folder.write("form", &form);
        assert_eq!(folder.json(0.0, "form"), expected, "{}", String::from_utf8_lossy(&form));
    }
    folder.write("empty", " \n");
    assert_eq!(
        folder.json(0.0, "empty saved.json"),
        with(expected.clone(), json!({"empty_files": ["empty"]}))
    );

    let mut command = chipmedic();
    command.args(["fleet", "--json", "--since", START, "-"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut piped = command.spawn().unwrap();
    piped.stdin.take().unwrap().write_all(plain.as_bytes()).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&piped.wait_with_output().unwrap().stdout).unwrap(), expected);
}

#[test]
fn a_wrong_file_is_refused_with_its_line_and_the_cause() {
    let (folder, good) = (Folder::with(&sample()), &sample()[1]);
    let bad_time = format!("{:#}", with(good.clone(), json!({"as_of": "yesterday"})));
    for (content, complaint) in [
        (String::new(), "bad: it is empty"),
        (format!("{good}\n\nssh: no route\x1b[2J"), "bad:3: \"ssh: no route [2J\" is not the output of"),
        (format!("{good}\n{}", &good.to_string()[..90]), "bad:2: the record that begins here is cut short"),
        (format!("[\n{good},\n{good}\n"), "bad:3: the array is cut short"),
        (format!("{good}\n{{\"event\": \"raised\"}}"), "bad:2: this object is not the output of"),
        (format!("\n{}", good.to_string().replace("\"as_of\"", "\"at\"")), "bad:2: missing field `as_of`"),
        (format!("{good}\n{bad_time}"), "bad:4: "),
        ("{\n\"id\": NaN}".to_owned(), "bad:2: this is not JSON: "),
        ("\n\0".to_owned(), "bad:2: this is not text"),
    ] {
        folder.write("bad", content);
        let refusal = folder.refusal(0.0, "bad");
        assert!(refusal.contains(complaint), "{complaint}\n{refusal}");
    }
    assert!(folder.refusal(0.0, "saved.json absent").contains("absent: No such file"));
    assert!(folder.refusal(0.0, "/dev/zero").contains("larger than 256 MiB"));
    assert!(folder.refusal(6.0, "saved.json").contains("the files end at 2024-03-06 00:00 UTC"));
    assert!(folder.refusal(0.0, "saved.json -l pool=a").contains("cannot be used with"));
}

#[test]
fn the_page_is_private_and_replaces_only_a_page() {
    let folder = Folder::with(&sample());
    let page = folder.path("page.html");
    for _ in ["new", "replaced"] {
        folder.text(0.0, "--html page.html saved.json");
        assert_eq!(fs::metadata(&page).unwrap().permissions().mode() & 0o777, 0o600);
        fs::set_permissions(&page, fs::Permissions::from_mode(0o644)).unwrap();
    }
    assert!(
        folder.refusal(0.0, "--html saved.json saved.json").contains("saved.json exists and is not a page")
    );
    assert_eq!(fs::read_to_string(folder.path("saved.json")).unwrap(), lines(&sample()));
}
