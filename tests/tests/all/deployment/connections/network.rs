//! Slow links, silent addresses and servers that lack resources.

use fencepost_pg::queue::Settings;
use fencepost_tests::ThrottlingProxy;

use super::*;

/// Gives a child process its own `/etc/hosts`, in which one name has two addresses.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn each_address_of_a_host_has_its_own_timeout() {
    use tokio::net::{TcpListener, TcpStream};

    let server = Server::start().await.unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = silent.local_addr().unwrap().port();
    let proxy = TcpListener::bind(("127.0.0.2", port)).await.unwrap();
    let (_, server_port) = get_password_and_port(server.url());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = proxy.accept().await {
            let mut server = TcpStream::connect(("127.0.0.1", server_port)).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });

    let hosts = tempfile::NamedTempFile::new().unwrap();
    fs::write(&hosts, "127.0.0.1 localhost\n127.0.0.2 localhost\n").unwrap();
    let url = with_options(server.url(), &format!("host=localhost&port={port}&connect_timeout=3"));
    let script = r#"mount --bind "$0" /etc/hosts && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(hosts.path());
    command.arg(env!("CARGO_BIN_EXE_fencepost-under-test")).env("RESOLV_MULTI", "on");
    command.args(["db", "migrate", "--postgres", &url]);
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn resource_errors_are_retried() {
    let database = Database::new().await;
    let queue = database.client().await.queue("work");
    // A sequence survives the rollback, so only every other insert fails.
    let trigger = "CREATE SEQUENCE $schema.inserts; \
        CREATE FUNCTION $schema.fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
            IF nextval('$schema.inserts') % 2 = 1 THEN RAISE USING ERRCODE = NEW.key; END IF; \
            RETURN NEW; END $$; \
        CREATE TRIGGER fail BEFORE INSERT ON $schema.queue_messages \
            FOR EACH ROW EXECUTE FUNCTION $schema.fail()";
    database.execute(trigger).await;
    for code in ["53000", "53100", "53200", "53300", "53400", "57P03", "58000", "58030", "58P01"] {
        queue.enqueue(message(code)).await.unwrap_or_else(|error| panic!("{code}: {error}"));
    }
    assert!(queue.enqueue(message("22000")).await.is_err());
}

#[tokio::test]
async fn slow_reply_is_not_a_stall() {
    let server = TestServer::start().await;
    server.serve("signed", ANY_CONNECTION).await;
    Schema::default().migrate(&mut connect(&server.url("")).await.unwrap()).await.unwrap();
    let queue = Client::connect(&server.url("")).await.unwrap().queue("work");
    queue.configure(Settings { max_attempts: 1, ..Settings::default() }).await.unwrap();
    let payload = Payload::new(vec![0; 256 << 10]);
    let messages = (0..8).map(|key| Message::new(key.to_string(), payload.clone()));
    queue.enqueue_all(messages.collect()).await;
    for delivery in queue.claim("test", 8, LEASE).await.unwrap().messages {
        queue.retry(&delivery, "failed", Duration::ZERO).await.unwrap();
    }

    // The 2 MiB of dead letters take twice the stall time.
    let proxy = ThrottlingProxy::start(server.server.url(), 1 << 20).await;
    for sslmode in ["disable", "require"] {
        let url = format!("{} sslmode={sslmode}", proxy.url);
        let options = Options { stall: Duration::from_secs(1), ..Options::default() };
        let client = Client::connect_with(&url, Schema::default(), options).await.unwrap();
        assert_eq!(client.queue("work").dead_letters(None, 8).await.unwrap().len(), 8);
    }
}
