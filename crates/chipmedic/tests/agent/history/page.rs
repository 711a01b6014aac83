use super::{browser::Browser, *};

const HOSTILE: &str = "</template></script>\"'><img src=x onerror=alert(1)><script>alert(2)</script>&amp;";
const STORY: &str = "document.querySelector('dialog[open]')?.innerText ?? ''";

#[track_caller]
fn assert_story_has(browser: &mut Browser, texts: &[&str]) {
    let story = browser.value(STORY).as_str().unwrap().to_owned();
    texts.iter().for_each(|text| assert!(story.contains(text), "{text}\n{story}"));
}

/// A node whose every foreign text is hostile.
fn hostile_node(saved: f64) -> [Value; 2] {
    let text = format!("{HOSTILE}\u{202e}\x1b[2J");
    let incident = json!({
        "message": text, "meaning": text, "model": text, "serial": text,
        "workloads": [{"kind": "pod", "namespace": "ns", "name": text, "uid": text, "owner": null}],
        "actions": [{"time": day(saved), "event": "reset", "message": text}],
    });
    [status(&text, 0.0), with(fault(&text, "gpu3", "xid:48", [saved - 2.0, saved - 1.0], saved), incident)]
}

#[test]
fn foreign_text_commands_no_terminal() {
    let text = Folder::with(&hostile_node(9.0)).text(0.0, "saved.json");
    assert!(text.contains(&format!("{HOSTILE}  [2J")), "{text}");
    text.lines().for_each(chipmedic_fuzz::assert_plain);
}

#[test]
fn a_storm_is_counted_in_full_and_told_in_part() {
    let nth = |n| fault("a", "gpu0", "xid:48", [n, n + 0.5].map(|it| it / 100.0), 30.0);
    let folder = Folder::with(&(0..2500).map(f64::from).map(nth).collect::<Vec<_>>());
    assert_eq!(folder.json(0.0, "--html page.html saved.json")["faults"], 2500);
    let page = fs::read_to_string(folder.path("page.html")).unwrap();
    assert_eq!(page.matches("<article").count(), 2000);
    assert!(page.contains("<b>2,500</b>") && page.contains("leave out 500 incidents"));
}

#[test]
fn the_demo_writes_a_page_that_says_it_is_simulated_and_has_every_outcome() {
    let folder = Folder::with(&[]);
    let output = chipmedic().args(["demo", "--html"]).arg(folder.path("page.html")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let page = fs::read_to_string(folder.path("page.html")).unwrap();
    assert!(
        page.contains("Simulated fleet") && page.contains("passed its self-test") && page.contains("JobSet")
    );
    for outcome in ["reset", "rebooted", "replaced", "released", "cleared", "open", "needs a person"] {
        assert!(page.contains(&format!("<span class=\"tag\">{outcome}</span>")), "{outcome}");
    }
}

#[test]
#[ignore = "needs chromium, and reads ../shared"]
fn tool_the_page_of_1000_nodes_and_a_month_of_the_trace_works_in_chromium() {
    let mut records = trace::replay(999, 130.0);
    records.extend(hostile_node(130.0));
    let folder = Folder::with(&records);
    let history = folder.json(100.0, "--html page.html saved.json");
    // The copy stays, for a look at it.
    let page = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("fleet.html");
    let size = fs::copy(folder.path("page.html"), &page).unwrap();
    assert!(size < 5_000_000, "{size}");

    let mut browser = Browser::start();
    // The first load competes with the browser's own start.
    let times = [(); 4].map(|()| browser.load(&page));
    println!("{size} bytes with {} faults, loaded and drawn within {times:?} ms", history["faults"]);
    let count = |selector: &str| format!("document.querySelectorAll('{selector}').length");
    assert_eq!(browser.value(&count(".node")), 1000);
    assert_eq!(browser.value(&count(".node .cells > *")), 8000);
    let repair = &history["time_to_repair"];
    assert_eq!(browser.value(&count(".marks .mark.open")), repair["open"]);
    assert_eq!(browser.value(&count(".marks .mark:not(.open)")), repair["ended"]);
    let sign = "getComputedStyle(document.querySelector('.node .faulty'), '::after').content";
    assert_eq!(browser.value(sign), "\"✕\"");

    assert_eq!(browser.value(STORY), "");
    browser.click(".node .faulty");
    assert_story_has(&mut browser, &[": faulty", "trace:GPU", "open", "Board\nGPU-node-"]);
    browser.press("Escape", 27);
    assert_eq!(browser.value(STORY), "");
    browser.click("#healthy [title='node-0998 gpu5: healthy']");
    assert_story_has(&mut browser, &["node-0998 gpu5", "no incident"]);
    browser.click("#close");
    browser.click(".node i.blocked");
    assert_story_has(&mut browser, &[" node, as incident ", "open"]);
    browser.click("#close");

    browser.value("document.querySelector('#offenders .more').focus()");
    browser.press("Tab", 9);
    browser.press("Enter", 13);
    let worst = &history["offenders"][0];
    assert_story_has(&mut browser, &[worst["node"].as_str().unwrap(), worst["codes"][0].as_str().unwrap()]);
    browser.press("Escape", 27);

    browser.resize(360);
    browser.click("#find");
    browser.type_text("onerror");
    assert_eq!(browser.value(&count(".node:not([hidden])")), 1);
    browser.click(".node:not([hidden]) .cells button");
    let labelled =
        ["Model\n", "Serial\n", "Said\n", "Jobs\npod ns/"].map(|label| format!("{label}{HOSTILE} [2J"));
    assert_story_has(&mut browser, &labelled.each_ref().map(String::as_str));
    assert_eq!(browser.value(&count("img, script")), 1);
    assert_eq!(browser.value("document.documentElement.scrollWidth <= innerWidth"), true);

    let of = |methods: &[&str]| {
        Vec::from_iter(browser.events.iter().filter(|it| methods.iter().any(|m| it["method"] == *m)))
    };
    let errors = of(&["Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled"]);
    assert!(errors.is_empty(), "{errors:?}");
    let own = json!(format!("file://{}", page.display()));
    let requests = of(&["Network.requestWillBeSent"]).into_iter().map(|it| &it["params"]["request"]["url"]);
    assert_eq!(Vec::from_iter(requests.filter(|it| *it != "data:,")), times.map(|_| &own));

    // Even if text did get out as markup, the page's policy would not run it.
    let injected =
        "document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))";
    assert_eq!(browser.value(&format!("{injected}; window.ran ?? 0")), 0);
}
