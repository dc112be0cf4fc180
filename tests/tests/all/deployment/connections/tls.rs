//! Every `sslmode`, against a real server with certificates made as Postgres's manual makes them.

use super::*;

const BAD_CERTIFICATE: &str = "invalid peer certificate";

#[tokio::test]
async fn each_mode_means_what_it_means_in_libpq() {
    let server = TestServer::start().await;
    server.expect(&[("", PLAIN), ("sslmode=require", "does not support TLS")]).await;

    server.serve("signed", "host all all all scram-sha-256").await;
    let cases = [
        ("", ENCRYPTED),
        ("sslmode=disable", PLAIN),
        ("sslmode=allow", PLAIN),
        ("sslmode=prefer&sslrootcert=$stranger.crt", PLAIN),
        ("sslmode=require&channel_binding=require", ENCRYPTED),
        ("sslmode=require&sslrootcert=$stranger.crt", BAD_CERTIFICATE),
        ("sslmode=verify-ca&sslrootcert=$root.crt&host=127.0.0.1", ENCRYPTED),
        ("sslmode=verify-ca&sslrootcert=$stranger.crt", BAD_CERTIFICATE),
        ("sslmode=verify-full&sslrootcert=$root.crt", ENCRYPTED),
        ("sslmode=verify-full&sslrootcert=$root.crt&host=127.0.0.1", "not valid for name"),
        ("sslmode=verify-full&sslrootcert=$stranger.crt", BAD_CERTIFICATE),
        ("sslmode=verify-full&sslrootcert=$absent.crt", "cannot read sslrootcert"),
        ("sslmode=verify-full&sslrootcert=$names", "holds no PEM certificate"),
        ("sslrootcert=system", BAD_CERTIFICATE),
        ("sslmode=verify-ca&sslrootcert=system", "needs sslmode=verify-full"),
    ];
    server.expect(&cases).await;

    server.serve("selfsigned", "hostssl all all all scram-sha-256").await;
    let cases = [
        ("sslmode=disable", "pg_hba.conf"),
        ("sslmode=allow", ENCRYPTED),
        ("sslmode=verify-full&sslrootcert=$selfsigned.crt", ENCRYPTED),
        ("sslmode=verify-full&sslrootcert=$selfsigned.crt&host=127.0.0.1", BAD_CERTIFICATE),
        ("sslmode=verify-full&sslrootcert=$root.crt", BAD_CERTIFICATE),
    ];
    server.expect(&cases).await;

    server.serve("expired", "host all all all scram-sha-256").await;
    let verify =
        ["root", "expired"].map(|root| format!("sslmode=verify-ca&sslrootcert=${root}.crt"));
    server
        .expect(&[(&verify[0], "xpired"), (&verify[1], "xpired"), ("sslmode=require", ENCRYPTED)])
        .await;

    server.serve("bare", "hostssl all all all scram-sha-256").await;
    server.expect(&[("sslmode=require", ENCRYPTED)]).await;

    server.serve("signed", "hostnossl all all all scram-sha-256").await;
    server.expect(&[("sslmode=prefer", PLAIN), ("sslmode=require", "pg_hba.conf")]).await;

    server.serve("signed", "hostssl all all all cert").await;
    server.expect(&[("sslmode=require", "client certificate")]).await;
    let url = server
        .url("sslmode=verify-full&sslrootcert=$root.crt&sslcert=$client.crt&sslkey=$client.key");
    Schema::default().migrate(&mut connect(&url).await.unwrap()).await.unwrap();
    let client = Client::connect(&url).await.unwrap();
    exercise(std::slice::from_ref(&client)).await;
}

#[tokio::test]
async fn revoked_certificate_is_refused() {
    let server = TestServer::start().await;
    let verify = |options| format!("sslmode=verify-full&sslrootcert=$root.crt&{options}");
    server.serve("signed", ANY_CONNECTION).await;
    let cases = [
        (&*verify("sslcrl=$empty.crl"), ENCRYPTED),
        (&verify("sslcrl=$signed.crl"), "revoked"),
        (&verify("sslcrl=$signed-v2.crl"), "revoked"),
        (&verify("sslcrl=$intermediate.crl"), ENCRYPTED),
        (&verify("sslcrldir=$crls"), "revoked"),
        (&verify("sslcrl=$stale.crl"), "no current"),
        (&verify("sslcrl=$stranger.crl"), "no current"),
        (&verify("sslcrl=$absent.crl"), "cannot read sslcrl"),
        (&verify("sslcrl=$names"), "holds no PEM revocation list"),
        ("sslmode=require&sslrootcert=$root.crt&sslcrl=$signed.crl", "revoked"),
        ("sslmode=require&sslcrl=$signed.crl", "needs sslrootcert"),
    ];
    server.expect(&cases).await;

    server.serve("chained", ANY_CONNECTION).await;
    let cases = [
        (&*verify("sslcrl=$chain-valid.crl"), ENCRYPTED),
        (&verify("sslcrl=$chain-revoked.crl"), "revoked"),
        (&verify("sslcrl=$chain-revoked.crl&sslrootcert=$bundle.crt"), "revoked"),
        (&verify("sslcrl=$empty.crl"), "no current"),
    ];
    server.expect(&cases).await;
}

#[tokio::test]
async fn expired_root_is_refused() {
    let server = TestServer::start().await;
    server.serve("signed", ANY_CONNECTION).await;
    let cases = [
        ("sslmode=verify-ca&sslrootcert=$root-expired.crt", "xpired"),
        ("sslmode=verify-ca&sslrootcert=$root-renewed.crt", ENCRYPTED),
    ];
    server.expect(&cases).await;
}

#[tokio::test]
async fn prefer_does_not_fall_back_on_an_unsupported_key() {
    let server = TestServer::start().await;
    server.serve("p521", ANY_CONNECTION).await;
    server.expect(&[("", "P-256 or P-384"), ("ssl_max_protocol_version=TLSv1.2", "P-256")]).await;
    // An authority's unsupported key says nothing against the certificate either.
    server.serve("p521-signed", ANY_CONNECTION).await;
    server.expect(&[("sslrootcert=$p521.crt", "unsupported algorithm")]).await;
}

#[tokio::test]
async fn version_1_certificates_work() {
    let server = TestServer::start().await;
    server.execute("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'").await;
    server.serve("bare", ANY_CONNECTION).await;
    let cases = [
        ("", ENCRYPTED),
        ("sslrootcert=$root.crt", ENCRYPTED),
        ("sslmode=verify-full&sslrootcert=$root.crt", ENCRYPTED),
        ("sslmode=verify-full&sslrootcert=$root.crt&host=127.0.0.1", BAD_CERTIFICATE),
        ("sslmode=verify-ca&sslrootcert=$stranger.crt", BAD_CERTIFICATE),
        ("sslmode=verify-ca&sslrootcert=$selfsigned.crt", BAD_CERTIFICATE),
    ];
    server.expect(&cases).await;
    server.serve("bare", "hostssl all all all cert").await;
    server.expect(&[("sslcert=$bare-client.crt&sslkey=$bare-client.key", ENCRYPTED)]).await;
}

#[tokio::test]
async fn wrong_password_is_not_sent_again_in_plaintext() {
    let server = TestServer::start().await;
    server.serve("signed", "hostssl all all all password\nhostnossl all all all trust").await;
    server.expect(&[("password=wrong", "password authentication failed")]).await;
}

#[tokio::test]
async fn tls_options_apply() {
    let server = TestServer::start().await;
    server.serve("signed", ANY_CONNECTION).await;
    let identity = "sslcert=$client.crt&sslkey=$client.key";
    let cases = [
        ("ssl=true", ENCRYPTED),
        ("sslmode=disable&ssl=true", ENCRYPTED),
        ("sslsni=0&sslcompression=0", ENCRYPTED),
        ("ssl_min_protocol_version=TLSv1.3", "TLSv1.3"),
        ("ssl_max_protocol_version=TLSv1.2", "TLSv1.2"),
        ("ssl_min_protocol_version=TLSv1.3&ssl_max_protocol_version=TLSv1.2", "allow neither"),
        ("sslnegotiation=direct", "needs sslmode=require"),
        (&format!("{identity}&sslcertmode=require"), ENCRYPTED),
        (&format!("{identity}&sslcertmode=require&sslmode=disable"), "needs TLS"),
        ("sslcertmode=require", "none to send"),
        ("sslcert=$client.crt&sslkey=$signed.key", "does not match"),
    ];
    server.expect(&cases).await;

    server.execute("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'").await;
    server.serve("signed", "hostssl all all all cert\nhostnossl all all all scram-sha-256").await;
    let cases = [
        ("ssl_min_protocol_version=TLSv1.3", "handshake failed"),
        (&format!("{identity}&sslmode=require&sslcertmode=disable"), "client certificate"),
    ];
    server.expect(&cases).await;
}
