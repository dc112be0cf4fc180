//! Passwords and certificates that change under a running client.

use std::sync::Arc;

use fencepost_pg::platform::Platform;
use fencepost_pg::postgres::{Credentials, CredentialsRequest, Postgres};
use parking_lot::Mutex;

use super::*;

impl TestServer {
    /// The URL with `options` and no password, under an `application_name` of its own.
    fn get_service_url(&self, options: &str) -> String {
        self.url(&format!("password=&application_name=service&{options}"))
    }

    async fn disconnect_service(&self) {
        let service = "FROM pg_stat_activity WHERE application_name = 'service'";
        self.execute(&format!("SELECT pg_terminate_backend(pid, 60000) {service}")).await;
    }
}

#[tokio::test]
async fn credentials_callback_serves_every_connection() {
    let server = TestServer::start().await;
    let url = server.get_service_url("password=unused");
    // The callback returns these in turn, and the last one repeatedly.
    let answers = Arc::new(Mutex::new(vec![Ok(Credentials::from_password("wrong"))]));
    let callback = {
        let answers = answers.clone();
        move |request: CredentialsRequest| {
            assert_eq!([request.host, request.user], ["localhost", "postgres"]);
            let mut answers = answers.lock();
            let answer = if answers.len() > 1 { answers.remove(0) } else { answers[0].clone() };
            std::future::ready(answer)
        }
    };
    let postgres = Postgres::new(&url, Schema::default()).unwrap().with_credentials(callback);
    let postgres = postgres.listening_at(&url).unwrap();
    assert_eq!(postgres.session().await.err().unwrap().cause, Cause::Rejected);

    server.execute("ALTER ROLE postgres PASSWORD 'first'").await;
    *answers.lock() = vec![Ok(Credentials::from_password("first"))];
    postgres.migrate().await.unwrap();
    let client = postgres.clone().client(Options::default()).await.unwrap();

    server.execute("ALTER ROLE postgres PASSWORD 'revoked'").await;
    server.execute("CREATE ROLE successor SUPERUSER LOGIN PASSWORD 'second'").await;
    *answers.lock() = vec![
        Ok(Credentials::from_password("first")),
        Err("the secret store is down"),
        Ok(Credentials::from_password("second").with_user("successor")),
    ];
    server.disconnect_service().await;
    client.queue("work").enqueue(message(1)).await.unwrap();
    assert!(postgres.listen().await.is_ok());
}

#[tokio::test]
async fn running_client_follows_the_password_file() {
    let server = TestServer::start().await;
    let set_password = async |password: &str| {
        server.execute(&format!("ALTER ROLE postgres PASSWORD '{password}'")).await;
        server.files.write_file("passfile", &format!("*:*:*:postgres:{password}"));
    };
    set_password("first").await;
    let url = server.get_service_url("passfile=$passfile");
    let postgres = Postgres::new(&url, Schema::default()).unwrap();
    postgres.migrate().await.unwrap();
    let client = postgres.client(Options::default()).await.unwrap();
    set_password("second").await;
    server.disconnect_service().await;
    client.queue("work").enqueue(message(1)).await.unwrap();
}

#[tokio::test]
async fn running_client_follows_the_tls_files() {
    let server = TestServer::start().await;
    server.serve("signed", "hostssl all all all cert").await;
    let install = |name: &str| {
        server.files.copy_file(&format!("{name}.crt"), "current.crt");
        server.files.copy_file(&format!("{name}.key"), "current.key");
    };
    install("other-client");
    server.files.copy_file("root.crt", "trusted.crt");
    let files = "sslrootcert=$trusted.crt&sslcert=$current.crt&sslkey=$current.key";
    let url = server.get_service_url(&format!("sslmode=verify-full&{files}"));
    let postgres = Postgres::new(&url, Schema::default()).unwrap();
    assert!(postgres.session().await.is_err());

    install("client");
    postgres.session().await.unwrap();
    server.serve("selfsigned", "hostssl all all all cert").await;
    assert!(postgres.session().await.is_err());
    server.files.copy_file("selfsigned.crt", "trusted.crt");
    postgres.session().await.unwrap();

    // Halfway through a rotation, the certificate does not match the key.
    server.files.copy_file("other-client.crt", "current.crt");
    postgres.session().await.unwrap();
}
