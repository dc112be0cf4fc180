//! The options of a connection string that are not about TLS.

use fencepost_pg::postgres::Postgres;

use super::*;

async fn show_setting(options: &str, name: &str) -> String {
    let url = with_options(fencepost_tests::postgres_url().await, options);
    let client = connect(&url).await.unwrap_or_else(|failure| panic!("{options}: {failure}"));
    client.query_one_scalar(&format!("SHOW {name}"), &[]).await.unwrap()
}

#[tokio::test]
async fn libpq_options_are_accepted() {
    for options in [
        "keepalives=1&keepalives_idle=9&keepalives_interval=9&keepalives_count=3",
        "gssencmode=disable&krbsrvname=postgres",
        "client_encoding=UTF8",
        "client_encoding=utf-8",
        "sslsni=1&ssl_min_protocol_version=TLSv1.2",
        "tcp_user_timeout=9000&load_balance_hosts=random&max_protocol_version=latest",
    ] {
        assert_eq!(show_setting(options, "client_encoding").await, "UTF8");
    }
    for (options, expected) in [
        ("fallback_application_name=fallback", "fallback"),
        ("fallback_application_name=fallback&application_name=me@work", "me@work"),
    ] {
        assert_eq!(show_setting(options, "application_name").await, expected);
    }
}

#[tokio::test]
async fn at_sign_in_the_query_is_not_a_login() {
    let server = Server::start().await.unwrap();
    let (password, port) = get_password_and_port(server.url());
    for url in [
        format!("postgres://127.0.0.1:{port}/postgres?user=postgres&password={password}"),
        format!("postgres://postgres:{password}@127.0.0.1:{port}"),
    ] {
        let client = connect(&with_options(&url, "application_name=me@work")).await.unwrap();
        let name: String = client.query_one_scalar("SHOW application_name", &[]).await.unwrap();
        assert_eq!(name, "me@work");
    }
}

#[tokio::test]
async fn option_that_cannot_be_honoured_is_refused() {
    let url = fencepost_tests::postgres_url().await;
    for (options, expected) in [
        ("target_session_attrs=read-only", "takes writes"),
        ("target_session_attrs=standby", "takes writes"),
        ("target_session_attrs=prefer-standby", "takes writes"),
        ("target_session_attrs=typo", "typo is not supported"),
        ("gssencmode=require", "gssencmode=require is not supported"),
        ("client_encoding=LATIN1", "expected UTF8"),
        ("require_auth=md5,!password", "mixes"),
        ("require_auth=typo", "unknown method"),
        ("host=/absent&requirepeer=postgres", "requirepeer=postgres is not supported"),
    ] {
        let failure = Postgres::new(&with_options(url, options), Schema::default()).unwrap_err();
        assert!(failure.message.contains(expected), "{options}: {failure}");
    }
}

#[tokio::test]
async fn invalid_server_setting_is_a_permanent_failure() {
    let url = fencepost_tests::postgres_url().await;
    for options in ["options=-cabsent%3D1", "options=-cwork_mem%3Dplenty"] {
        let failure = connect(&with_options(url, options)).await.unwrap_err();
        assert_eq!(failure.cause, Cause::Rejected, "{failure}");
    }
}

#[tokio::test]
async fn target_session_attrs_selects_the_server() {
    let primary = Server::start().await.unwrap();
    let standby = primary.start_standby().await.unwrap();
    let [primary_port, standby_port] =
        [&primary, &standby].map(|server| get_password_and_port(server.url()).1);
    for (target, ports, expects_standby) in [
        ("primary", [standby_port, primary_port], false),
        ("read-write", [standby_port, primary_port], false),
        ("standby", [primary_port, standby_port], true),
        ("read-only", [primary_port, standby_port], true),
        ("prefer-standby", [primary_port, standby_port], true),
        ("prefer-standby", [primary_port, primary_port], false),
    ] {
        let [first, second] = ports;
        let options =
            format!("host=127.0.0.1,127.0.0.1&port={first},{second}&target_session_attrs={target}");
        let client = connect(&with_options(primary.url(), &options)).await.unwrap();
        let is_standby: bool =
            client.query_one_scalar("SELECT pg_is_in_recovery()", &[]).await.unwrap();
        assert_eq!(is_standby, expects_standby, "{options}");
    }
}

#[tokio::test]
async fn require_auth_limits_the_authentication_method() {
    let server = TestServer::start().await;
    for (rule, method) in
        [("scram-sha-256", "scram-sha-256"), ("password", "password"), ("trust", "none")]
    {
        server.serve("signed", &format!("host all all all {rule}")).await;
        let refusal = format!("forbids the server's authentication method, {method}");
        let cases = [
            (&*format!("require_auth=md5,{method}"), ENCRYPTED),
            (&format!("require_auth={method}&sslmode=disable"), PLAIN),
            ("require_auth=!md5,!gss", ENCRYPTED),
            ("require_auth=md5", &refusal),
            ("require_auth=oauth&sslmode=disable", &refusal),
            (&format!("require_auth=!{method}"), &refusal),
        ];
        server.expect(&cases).await;
    }
}
