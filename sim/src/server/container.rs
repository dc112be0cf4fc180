//! Postgres in a container.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use testcontainers::bollard::Docker;
use testcontainers::bollard::models::PortBinding;
use testcontainers::bollard::query_parameters::{CreateImageOptionsBuilder, InspectImageOptions};
use testcontainers::core::client::docker_client_instance;
use testcontainers::core::{ContainerPort, ContainerRequest};
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};
use tokio::time::{Instant, sleep, timeout};

use super::error::explain;
use super::reaper::Reaper;
use super::{Access, Error, SETTINGS, START_TIMEOUT, clean_up, connect};

const OFFICIAL_IMAGE: &str = "postgres:18";
/// What `.ci/postgres-image` builds, for machines that reach no registry.
const BUILT_IMAGE: &str = "fencepost-postgres";

/// How long an engine or a registry has to give a first answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a pull that has begun may go without progress.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Container {
    /// Present until the drop.
    running: Option<ContainerAsync<GenericImage>>,
    docker: Docker,
    name: String,
    image: String,
    /// Testcontainers removes a container only on drop. Absent where there is no shell.
    reaper: Option<Reaper>,
}

impl Container {
    pub(super) async fn start(image: Option<String>, access: &Access) -> Result<Self, Error> {
        let docker = engine().await?;
        let image = obtain(&docker, image).await?;
        Self::run(docker, request(&image, access), image, access).await
    }

    /// Starts another container from what `pg_basebackup` copies with these options. It shares the
    /// host's network, where it reaches this one, and listens, on the loopback address.
    pub(super) async fn start_copy(
        &self,
        options: &[&str],
        access: &Access,
    ) -> Result<Self, Error> {
        // Images 14 to 17 ship `PGDATA` with mode 1777, which Postgres refuses. The copied
        // `pg_hba.conf` may trust the loopback address, which here is every user of the host.
        let script = format!(
            r#"set -e
            [ -s "$PGDATA/PG_VERSION" ] || pg_basebackup --pgdata="$PGDATA" "$@"
            chmod 700 "$PGDATA"
            echo 'host all,replication all all scram-sha-256' >"$PGDATA/pg_hba.conf"
            exec postgres -p {} -h 127.0.0.1 -k '' -c {}"#,
            access.port,
            SETTINGS.join(" -c "),
        );
        let (name, tag) = split_tag(&self.image);
        let request = GenericImage::new(name, tag)
            .with_host_config_modifier(|host| host.network_mode = Some("host".into()))
            .with_user("postgres")
            .with_env_var("PGPASSWORD", &access.password)
            .with_cmd([&["sh", "-c", &script, "standby"], options].concat());
        Self::run(self.docker.clone(), request, self.image.clone(), access).await
    }

    async fn run(
        docker: Docker,
        request: ContainerRequest<GenericImage>,
        image: String,
        access: &Access,
    ) -> Result<Self, Error> {
        let name = format!("fencepost-postgres-{:016x}", rand::random::<u64>());
        // The engine may still be creating the container when this process dies, hence the second try.
        let script = r#"remove() { docker rm --force --volumes "$1" | grep -q .; }
            remove "$1" || { (sleep 3; remove "$1") & }"#;
        let reaper = Reaper::spawn(script, |shell| _ = shell.arg(&name)).ok();
        let running = request.with_container_name(&name).start().await;
        let running = Some(running.map_err(Error::system("start a container"))?);
        let container = Self { running, docker, name, image, reaper };
        container.await_ready(&access.url()).await?;
        Ok(container)
    }

    pub(super) fn image(&self) -> &str {
        &self.image
    }

    pub(super) async fn kill(&self) -> Result<(), Error> {
        // With no signal named, the engine sends SIGKILL and waits for the container to end.
        let killed = self.docker.kill_container(&self.name, None).await;
        killed.map_err(Error::system("kill the container"))
    }

    pub(super) async fn restart(&self, url: &str) -> Result<(), Error> {
        let started = self.docker.start_container(&self.name, None).await;
        started.map_err(Error::system("restart the container"))?;
        self.await_ready(url).await
    }

    /// Connecting is the test: log lines of an earlier start remain, and the server that an image
    /// runs while it initialises takes no TCP connections.
    async fn await_ready(&self, url: &str) -> Result<(), Error> {
        let running = self.running.as_ref().expect("the container is there until the drop");
        let deadline = Instant::now() + START_TIMEOUT;
        while let Err(error) = connect(url).await {
            if Instant::now() > deadline || !running.is_running().await.unwrap_or(false) {
                let log = running.stderr_to_vec().await.unwrap_or_default();
                let reason = format!("{error}\n{}", String::from_utf8_lossy(&log));
                return Err(Error::refused("start Postgres in a container", reason.trim()));
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // Its own drop would panic outside a runtime and inside a `LocalSet`.
        if let Some(running) = self.running.take() {
            let removal = async {
                running.rm().await.map_err(Error::system("remove it"))?;
                if let Some(reaper) = self.reaper.take() {
                    reaper.dismiss();
                }
                Ok(())
            };
            clean_up(&format!("the container {}", self.name), removal);
        }
    }
}

async fn engine() -> Result<Docker, Error> {
    let docker =
        docker_client_instance().await.map_err(|error| Error::NoEngine(explain(&error)))?;
    match timeout(ANSWER_TIMEOUT, docker.ping()).await {
        Ok(Ok(_)) => Ok(docker),
        Ok(Err(error)) => Err(Error::NoEngine(explain(&error))),
        Err(_) => Err(Error::NoEngine(format!("silent for {ANSWER_TIMEOUT:?}"))),
    }
}

/// Names an image that the engine has, pulling one only if it must.
async fn obtain(docker: &Docker, named: Option<String>) -> Result<String, Error> {
    let candidates = named.as_deref().map_or(vec![OFFICIAL_IMAGE, BUILT_IMAGE], |name| vec![name]);
    for &image in &candidates {
        if docker.inspect_image(image, None::<InspectImageOptions>).await.is_ok() {
            return Ok(image.to_owned());
        }
    }
    let image = candidates[0].to_owned();
    match pull(docker, &image).await {
        Ok(()) => Ok(image),
        Err(reason) => Err(Error::NoImage { image, reason }),
    }
}

/// Testcontainers would pull too, but would wait minutes for a registry that is out of reach.
async fn pull(docker: &Docker, image: &str) -> Result<(), String> {
    let (name, tag) = split_tag(image);
    let options = CreateImageOptionsBuilder::new().from_image(&format!("{name}:{tag}")).build();
    let mut progress = docker.create_image(Some(options), None, None);
    let mut patience = ANSWER_TIMEOUT;
    loop {
        match timeout(patience, progress.next()).await {
            Ok(None) => return Ok(()),
            Ok(Some(Ok(_))) => patience = STALL_TIMEOUT,
            Ok(Some(Err(error))) => return Err(explain(&error)),
            Err(_) => return Err(format!("its registry was silent for {patience:?}")),
        }
    }
}

fn request(image: &str, access: &Access) -> ContainerRequest<GenericImage> {
    let (name, tag) = split_tag(image);
    // A fixed port survives a restart. Testcontainers alone would publish it on every interface.
    let loopback =
        PortBinding { host_ip: Some("127.0.0.1".into()), host_port: Some(access.port.to_string()) };
    let bindings = HashMap::from([("5432/tcp".to_owned(), Some(vec![loopback]))]);
    GenericImage::new(name, tag)
        .with_mapped_port(access.port, ContainerPort::Tcp(5432))
        .with_host_config_modifier(move |host| host.port_bindings = Some(bindings.clone()))
        .with_env_var("POSTGRES_PASSWORD", &access.password)
        .with_env_var("POSTGRES_INITDB_ARGS", "--no-sync --auth=scram-sha-256")
        .with_env_var("POSTGRES_HOST_AUTH_METHOD", "scram-sha-256")
        .with_shm_size(256 << 20)
        .with_cmd(["postgres"].into_iter().chain(SETTINGS.iter().flat_map(|&one| ["-c", one])))
}

/// Splits at the last colon, unless that belongs to a registry's port.
fn split_tag(image: &str) -> (&str, &str) {
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, "latest"))
}
