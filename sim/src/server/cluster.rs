//! A temporary cluster run from local server binaries.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use tempfile::TempDir;

use super::reaper::Reaper;
use super::{Access, Error, SETTINGS, START_TIMEOUT};

pub(super) struct Cluster {
    // First, so that the server stops before its folder goes.
    reaper: Reaper,
    folder: TempDir,
    binaries: PathBuf,
    owner: Owner,
    password: String,
}

impl Cluster {
    pub(super) async fn start(binaries: Option<String>, access: &Access) -> Result<Self, Error> {
        let cluster = Self::prepare(find_binaries(binaries)?, access)
            .map_err(Error::system("prepare a temporary folder"))?;
        let options = ["--username=postgres", "--auth=scram-sha-256", "--pwfile=password"];
        let options = [options, ["--encoding=UTF8", "--no-locale", "--no-sync"]].concat();
        cluster.run("run initdb", "initdb", &options).await?;
        cluster.configure(access).await
    }

    /// Starts another cluster from what `pg_basebackup` copies with these options.
    pub(super) async fn start_copy(
        &self,
        options: &[&str],
        access: &Access,
    ) -> Result<Self, Error> {
        let cluster = Self::prepare(self.binaries.clone(), access)
            .map_err(Error::system("prepare a temporary folder"))?;
        let options = [options, &["--pgdata=data"]].concat();
        cluster.run("run pg_basebackup", "pg_basebackup", &options).await?;
        cluster.configure(access).await
    }

    async fn configure(self, access: &Access) -> Result<Self, Error> {
        let port = format!("port={}", access.port);
        let listening = [&port, "listen_addresses='127.0.0.1'", "unix_socket_directories=''\n"];
        let settings = [&SETTINGS[..], &listening].concat().join("\n");
        (fs::File::options()
            .append(true)
            .open(self.folder.path().join("data/postgresql.auto.conf")))
        .and_then(|mut file| file.write_all(settings.as_bytes()))
        .map_err(Error::system("configure Postgres"))?;
        self.launch().await?;
        Ok(self)
    }

    fn prepare(binaries: PathBuf, access: &Access) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("fencepost-postgres-").tempdir()?;
        let password = folder.path().join("password");
        fs::write(&password, &access.password)?;
        let owner = Owner::take(&[folder.path(), &password])?;
        let script = r#""$1/pg_ctl" stop --mode=immediate --pgdata="$2/data"; rm -rf "$2""#;
        let reaper = Reaper::spawn(script, |shell| {
            owner.impersonate(shell.arg(&binaries).arg(folder.path()).current_dir("/"));
        })?;
        Ok(Self { reaper, folder, binaries, owner, password: access.password.clone() })
    }

    pub(super) fn binaries(&self) -> &Path {
        &self.binaries
    }

    pub(super) async fn launch(&self) -> Result<(), Error> {
        let timeout = format!("--timeout={}", START_TIMEOUT.as_secs());
        let started = self.run("run pg_ctl", "pg_ctl", &["start", "--log=log", &timeout]).await;
        started.map_err(|error| {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            let last_words =
                &log[log.trim_end().rmatch_indices('\n').nth(4).map_or(0, |at| at.0)..];
            Error::refused("start Postgres", format!("{error}\n{}", last_words.trim()))
        })
    }

    /// An immediate stop is a crash to Postgres, but unlike `SIGKILL` it reaches every backend and
    /// frees the shared memory.
    pub(super) async fn kill(&self) -> Result<(), Error> {
        self.run("kill Postgres", "pg_ctl", &["stop", "--mode=immediate"]).await
    }

    async fn run(&self, action: &'static str, name: &str, options: &[&str]) -> Result<(), Error> {
        let folder = self.folder.path();
        let mut command = Command::new(self.binaries.join(name));
        // The caller's own `PG*` variables and locale are not meant for this server.
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PG") {
                command.env_remove(name);
            }
        }
        command.env("PGDATA", folder.join("data")).env("PGPASSWORD", &self.password);
        self.owner.impersonate(command.env("LC_ALL", "C").args(options).current_dir(folder));
        self.reaper.wait_for(&mut command).map_err(Error::system(action))?;
        let output = tokio::task::spawn_blocking(move || command.output())
            .await
            .map_err(Error::system(action))?
            .map_err(|error| {
                let (binaries, folder) = (self.binaries.display(), folder.display());
                let user = if self.owner.nobody.is_some() { " as the user nobody" } else { "" };
                Error::refused(action, format!("{error}, from {binaries} in {folder}{user}"))
            })?;
        if output.status.success() {
            return Ok(());
        }
        Err(Error::refused(action, String::from_utf8_lossy(&output.stderr).trim()))
    }
}

/// Who runs the server: this process's user, or `nobody` in place of root, which Postgres refuses.
struct Owner {
    /// The user and group ids of `nobody`, if this is root.
    nobody: Option<(u32, u32)>,
}

#[cfg(unix)]
impl Owner {
    /// Picks the owner and hands it `paths`, which this process has just made.
    fn take(paths: &[&Path]) -> io::Result<Self> {
        use std::os::unix::fs::{MetadataExt, chown};

        if fs::metadata(paths[0])?.uid() != 0 {
            return Ok(Self { nobody: None });
        }
        let id = |flag| {
            let id = output_of("id", &[flag, "nobody"]).and_then(|id| id.parse().ok());
            id.ok_or_else(|| io::Error::other("Postgres refuses root, and there is no user nobody"))
        };
        let (user, group) = (id("-u")?, id("-g")?);
        paths.iter().try_for_each(|path| chown(path, Some(user), Some(group)))?;
        Ok(Self { nobody: Some((user, group)) })
    }

    fn impersonate(&self, command: &mut Command) {
        use std::os::unix::process::CommandExt;

        if let Some((user, group)) = self.nobody {
            command.uid(user).gid(group);
        }
    }
}

#[cfg(not(unix))]
impl Owner {
    fn take(_: &[&Path]) -> io::Result<Self> {
        Err(io::Error::other("temporary clusters need a Unix system"))
    }

    fn impersonate(&self, _: &mut Command) {}
}

fn find_binaries(named: Option<String>) -> Result<PathBuf, Error> {
    let folders = named.as_ref().map_or_else(usual_folders, |folder| vec![folder.into()]);
    let holds_server = |folder: &PathBuf| {
        ["initdb", "pg_ctl", "postgres"].iter().all(|name| folder.join(name).is_file())
    };
    // A folder may link to only some of the programs: the rest are where the server really is.
    let home =
        |folder: PathBuf| Some(folder.join("postgres").canonicalize().ok()?.parent()?.into());
    let found = folders.into_iter().filter_map(home).find(holds_server);
    found.ok_or_else(|| Error::NoBinaries(named.unwrap_or("PATH or the usual folders".into())))
}

fn usual_folders() -> Vec<PathBuf> {
    let mut folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    folders.extend(output_of("pg_config", &["--bindir"]).map(PathBuf::from));
    for (parent, prefix) in [
        ("/usr/lib/postgresql", ""),
        ("/usr", "pgsql-"),
        ("/opt/homebrew/opt", "postgresql@"),
        ("/usr/local/opt", "postgresql@"),
        ("/home/linuxbrew/.linuxbrew/opt", "postgresql@"),
    ] {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        let mut versions: Vec<(u32, _)> = entries
            .filter_map(|entry| {
                let version = entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?;
                Some((version, entry.path().join("bin")))
            })
            .collect();
        versions.sort();
        folders.extend(versions.into_iter().rev().map(|(_, folder)| folder));
    }
    folders
}

fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
