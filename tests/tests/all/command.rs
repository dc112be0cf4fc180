//! The `fencepost` command, as scripts see it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Runs the command in `folder` with `--json`, and gives its exit code and its one object.
fn fencepost(folder: &Path, line: &str) -> (i32, Value) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost-under-test"));
    let output = command.current_dir(folder).args(line.split(' ')).arg("--json").output().unwrap();
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap())
}

fn refusal(folder: &Path, line: &str) -> String {
    let (code, report) = fencepost(folder, line);
    assert_eq!((code, &report["verdict"]), (2, &"error".into()), "{line}");
    report["error"].as_str().unwrap().into()
}

/// Catches a planted fault, and gives the failure's entry.
fn catch(folder: &Path) -> Value {
    let (code, report) =
        fencepost(folder, "sim --plant unfenced-verdict --seeds 10 --junit junit.xml");
    assert_eq!((code, &report["verdict"]), (1, &"violation".into()));
    report["failures"][0].clone()
}

#[test]
fn a_seed_has_one_digest_in_any_process_alone_or_in_a_sweep() {
    let folder = tempfile::tempdir().unwrap();
    let digest = |line| {
        let (code, report) = fencepost(folder.path(), line);
        assert_eq!(code, 0);
        u64::from_str_radix(report["digest"].as_str().unwrap(), 16).unwrap()
    };
    let sweep = digest("sim --protocol queue --seeds 5..25 --jobs 1");
    assert_eq!(digest("sim --protocol queue --seeds 5..25 --jobs 2"), sweep);
    let last = digest("replay --protocol queue --seed 24");
    assert_eq!(digest("sim --protocol queue --seeds 5..24").wrapping_add(last), sweep);
    assert_ne!(digest("sim --protocol queue --seeds 5..25 --commit 0a1b2c"), sweep);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_saved_failure_fails_again_in_the_same_way() {
    let folder = tempfile::tempdir().unwrap();
    let caught = catch(folder.path());
    assert!(caught["invariant"] == "QUE-3" && caught["steps"].as_u64() <= Some(12));
    assert!(fs::read_to_string(folder.path().join("junit.xml")).unwrap().contains("<failure"));
    let (code, again) = fencepost(folder.path(), "replay failures");
    assert_eq!(code, 1);
    for field in ["seed", "invariant", "problem", "file", "steps"] {
        assert_eq!(again["failures"][0][field], caught[field]);
    }
}

#[test]
fn a_toothless_scenario_is_reported_and_found_again() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(catch(folder.path())["file"].as_str().unwrap());
    let mut scenario: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    (scenario["plant"], scenario["steps"]) = (Value::Null, Value::Array(Vec::new()));
    scenario["reaches"] = ["a stale fence was presented"].into();
    fs::write(folder.path().join("kept.json"), scenario.to_string()).unwrap();
    let codes = ["replay", "reach", "replay"]
        .map(|verb| fencepost(folder.path(), &format!("{verb} kept.json")).0);
    assert_eq!(codes, [4, 0, 0]);
}

#[test]
fn a_probe_that_never_fired_can_fail_the_run() {
    let folder = tempfile::tempdir().unwrap();
    let (code, report) =
        fencepost(folder.path(), "sim --protocol queue --seeds 1 --require-probes");
    assert!(code == 4 && report["probes"]["missed"][0].is_string());
}

#[test]
fn bad_arguments_name_their_cause() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), "").unwrap();
    for (line, cause) in [
        ("sim --protocol stack", "unknown protocol \"stack\""),
        ("sim --seeds 0", "zero seeds"),
        ("sim --seeds 9..3", "zero seeds"),
        ("sim --seeds 1 --shard 2/2", "zero seeds"),
        ("sim --shard 0/2", "from 1 to N"),
        ("sim --plant weeds", "unknown fault"),
        ("sim --plant unlock:nowhere --protocol queue --seeds 2", "matched no transaction"),
        ("sim --out file/failures", "cannot write to file/failures"),
        ("replay absent.json", "absent.json"),
    ] {
        let message = refusal(folder.path(), line);
        assert!(message.contains(cause), "{line}: {message}");
    }
}

#[test]
fn bad_files_name_their_cause_and_saved_ones_survive_an_editor() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(catch(folder.path())["file"].as_str().unwrap());
    let good = fs::read_to_string(file).unwrap();
    let write = |text: &str| fs::write(folder.path().join("edited.json"), text).unwrap();
    for (text, cause) in [
        (good[..good.len() / 2].to_owned(), "cut short"),
        (good.replace("\"format\": 1", "\"format\": 2, \"new\": 0"), "newer"),
        (good.replace("\"protocol\": \"queue\"", "\"protocol\": \"stack\""), "unknown protocol"),
        (
            good.replace("\"replica\":0", "\"replica\":99")
                .replace("\"replica\":1", "\"replica\":99"),
            "replica is 99",
        ),
        (good.replace("enqueue", "enquire").replace("consume", "presume"), "does not fit queue"),
        (good.replace("wait_ms", "wait"), "unknown field"),
        (good.clone() + &" ".repeat(5 << 20), "at most 4 MiB"),
        ("[".repeat(100_000), "not a valid scenario"),
    ] {
        write(&text);
        let message = refusal(folder.path(), "replay edited.json");
        assert!(message.contains("edited.json") && message.contains(cause), "{cause}: {message}");
    }
    write(&format!("\u{FEFF}{}\r\n", good.replace('\n', "\r\n")));
    assert_eq!(
        fencepost(folder.path(), "replay edited.json").1["failures"][0]["invariant"],
        "QUE-3"
    );
}

#[test]
#[cfg(unix)]
fn an_interrupt_gives_the_summary_and_keeps_the_failures() {
    let folder = tempfile::tempdir().unwrap();
    let line = "sim --plant unfenced-verdict --seeds 1000000000 --json --junit started.xml";
    let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost-under-test"));
    command.current_dir(&folder).args(line.split(' ')).stdout(std::process::Stdio::piped());
    let child = command.spawn().unwrap();
    while !folder.path().join("started.xml").exists() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    let report: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(report["verdict"], "violation");
    assert!(folder.path().join(report["failures"][0]["file"].as_str().unwrap()).exists());
}

#[test]
fn a_replayed_history_passes_the_check_until_it_is_tampered_with() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, check) = (folder.path(), "check calls.jsonl --protocol queue");
    assert!(refusal(folder, check).starts_with("calls.jsonl: "));
    assert_eq!(fencepost(folder, "replay --protocol queue --seed 7 --history calls.jsonl").0, 0);
    assert_eq!(fencepost(folder, check).0, 0);

    let file = folder.join("calls.jsonl");
    let calls = fs::read_to_string(&file).unwrap();
    fs::write(&file, calls.replace(r#""attempt":1,"#, r#""attempt":2,"#)).unwrap();
    let (code, report) = fencepost(folder, check);
    assert_eq!((code, &report["failures"][0]["invariant"]), (1, &"QUE-5".into()));
    fs::write(&file, "\n{").unwrap();
    assert!(refusal(folder, check).starts_with("calls.jsonl: line 2: "));
    fs::write(&file, "").unwrap();
    assert_eq!(fencepost(folder, check).0, 4);
}
