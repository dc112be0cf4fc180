//! What the `fencepost` command must not print, and what it does when it cannot write.

use std::path::Path;
use std::process::Command;

fn build_command<'a>(directory: &Path, arguments: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost-under-test"));
    command.current_dir(directory).args(arguments).env_remove("DATABASE_URL");
    command
}

/// Both halves of each password are `hunter2`, so that a partial leak shows.
const CONNECTION_STRINGS: [&str; 7] = [
    "postgres://me:hunter2@localhost/shop",
    "postgresql://me:hunter2@/?#:'\" \\é\nhunter2@localhost:5432/shop",
    "postgresql+asyncpg://me:hunter2@localhost/shop",
    "postgres://me:hunter2",
    "postgres://localhost/shop?user=me&password=hunter2%26hunter2",
    "host=localhost password=hunter2",
    "host=localhost password = 'hunter2 \\' hunter2' user=me",
];

fn assert_error_without_password(mut command: Command) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{command:?}: {output:?}");
    assert!(!format!("{output:?}").contains("hunter2"), "{command:?}: {output:?}");
}

#[test]
fn misplaced_connection_string_is_redacted() {
    let directory = tempfile::tempdir().unwrap();
    for line in [
        "URL",
        "db migrate URL",
        "db URL",
        "db sql --schema URL",
        "db sql --service-role URL",
        "db quarantine requeue usage billing URL",
        "conform URL",
        "stress --time URL",
        "replay URL",
        "reach URL",
        "check URL --protocol queue",
        "faults URL",
        "explore --protocol URL",
        "spec --pages URL",
        "sim --seeds 1 --junit URL",
        "sim --seeds 10 --plant unfenced-verdict --out URL",
    ] {
        for connection_string in CONNECTION_STRINGS {
            let arguments =
                || line.split(' ').map(|word| if word == "URL" { connection_string } else { word });
            assert_error_without_password(build_command(directory.path(), arguments()));
            let with_json = arguments().chain(["--json"]);
            assert_error_without_password(build_command(directory.path(), with_json));
        }
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn malformed_connection_string_is_redacted() {
    let directory = tempfile::tempdir().unwrap();
    for line in [
        "db migrate me:hunter2@localhost/shop",
        "replay me:hunter2@localhost/shop",
        "db migrate host=localhost password=hunter2",
        "db migrate --postgres postgres://me:hunter2 hunter2@localhost/shop",
        "db migrate --postgres postgres://localhost/shop?sslmode=require?password=hunter2",
    ] {
        assert_error_without_password(build_command(directory.path(), line.split(' ')));
    }
    let mut status = build_command(directory.path(), ["db", "status"]);
    status.env("DATABASE_URL", "host=localhost sslmode= password=hunter2");
    assert_error_without_password(status);
}

#[test]
fn redaction_keeps_cause_of_error_and_help_hides_environment() {
    let directory = tempfile::tempdir().unwrap();
    let url = CONNECTION_STRINGS[0];
    let output = build_command(directory.path(), ["db", "migrate", url]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(message.contains("argument 'postgres://me:***@localhost/shop'"), "{message}");

    let mut help = build_command(directory.path(), ["db", "migrate", "--help"]);
    let output = help.env("DATABASE_URL", url).output().unwrap();
    assert!(output.status.success() && !format!("{output:?}").contains("hunter2"), "{output:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn failed_write_exits_with_2() {
    use std::fs::File;

    let directory = tempfile::tempdir().unwrap();
    let assert_write_error = |mut command: Command| {
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{command:?}: {output:?}");
        assert!(output.stderr.starts_with(b"error: cannot write"), "{command:?}: {output:?}");
    };
    for line in [
        "db sql",
        "db sql --json",
        "--help",
        "--version",
        "completions bash",
        "faults --list",
        "sim --protocol queue --seeds 1",
        "replay --protocol queue --seed 1 --json",
    ] {
        let mut command = build_command(directory.path(), line.split(' '));
        command.stdout(File::create("/dev/full").unwrap());
        assert_write_error(command);
    }
    let mut read_only = build_command(directory.path(), ["db", "sql"]);
    read_only.stdout(File::open("/dev/null").unwrap());
    assert_write_error(read_only);
    for line in [
        "sim --protocol queue --seeds 1 --junit /dev/full",
        "replay --protocol queue --seed 1 --html /dev/full",
        "replay --protocol queue --seed 1 --history /dev/full",
        "replay --protocol queue --seed 1 --isolation-spec /dev/full",
    ] {
        assert_write_error(build_command(directory.path(), line.split(' ')));
    }
}

#[test]
#[cfg(unix)]
fn broken_pipe_keeps_exit_code() {
    let directory = tempfile::tempdir().unwrap();
    for (line, expected_code) in [
        ("db sql", 0),
        ("--help", 0),
        ("replay --protocol queue --seed 1 --history /dev/stdout", 0),
        ("sim --plant unfenced-verdict --seeds 10", 1),
        ("replay failures --json", 1),
        ("replay absent.json --json", 2),
    ] {
        let (_, broken_pipe) = std::io::pipe().unwrap();
        let mut command = build_command(directory.path(), line.split(' '));
        command.stderr(broken_pipe.try_clone().unwrap()).stdout(broken_pipe);
        assert_eq!(command.status().unwrap().code(), Some(expected_code), "{line}");
    }
}

#[tokio::test]
#[cfg(unix)]
async fn stress_exits_with_2_when_history_cannot_be_saved() {
    let directory = tempfile::tempdir().unwrap();
    // Files can be created, and every write to one fails.
    let script = r#"trap '' XFSZ; ulimit -f 0; exec "$@""#;
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh", env!("CARGO_BIN_EXE_fencepost-under-test")]);
    command.args("stress --plant unfenced-verdict --protocol queue --time 3m --json".split(' '));
    command.args(["--postgres", fencepost_tests::postgres_url().await]).current_dir(&directory);
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["error"].as_str().unwrap().starts_with("cannot write the history"), "{report}");
    assert!(report["failures"][0]["story"].is_string(), "{report}");
}
