//! Tokens and their scopes, signing in, forged forms, and a proxy's word.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response};
use serde_json::json;

use super::app::{ACCESS_TOKEN, TestApp, World, assert_has, text};
use super::senders::client;

const TOKENS: &str = "
    [access.tokens]
    wall = { token = 'wall-s3cret', scopes = ['read'] }
    dana = { token = 'dana-s3cret', scopes = ['review'] }
    till = { token = 'till-s3cret', scopes = ['write'] }";

async fn start(access: &str) -> TestApp {
    let world = World::new().await;
    let config = world.usual_config() + access;
    world.start_with_only(&config).await
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

pub fn form(app: &TestApp, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    app.request(Method::POST, path).header("content-type", "application/x-www-form-urlencoded").body(body)
}

pub async fn sign_in(app: &TestApp, name: &str, token: &str, next: &str) -> Response {
    form(app, "/sign-in", &[("name", name), ("token", token), ("next", next)]).send().await.unwrap()
}

pub fn cookie(reply: &Response) -> String {
    reply.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().into()
}

pub async fn form_token(request: RequestBuilder) -> String {
    let page = request.send().await.unwrap().text().await.unwrap();
    page.split(r#"name="form_token" value=""#).nth(1).unwrap().split('"').next().unwrap().into()
}

#[tokio::test]
async fn nothing_that_holds_trace_data_is_open_and_each_scope_opens_only_its_own() {
    let app = start(TOKENS).await;
    let id = text(&app.investigate_incident().await["id"]).to_owned();
    let reads = ["/", "/reviews", "/summaries", "/v1/investigations", "/v1/reviews", "/v1/audit", "/v1/summaries"]
        .map(String::from);
    let reads = reads.into_iter().chain([format!("/investigations/{id}"), format!("/v1/investigations/{id}")]);
    let routes = (reads.map(|path| (Method::GET, path, [true, true, false])))
        .chain(["/v1/reviews", "/reviews", "/suppress"].map(|path| (Method::POST, path.into(), [false, true, false])))
        .chain(
            ["/v1/investigations", "/v1/changes", "/v1/summaries", "/retry", "/again"]
                .map(|path| (Method::POST, path.into(), [false, false, true])),
        );
    for (method, path, allowed) in routes {
        let request = || app.request(method.clone(), &path);
        for stranger in
            [request(), request().bearer_auth("wrong"), request().header("cookie", "racemark_session=1.a.b")]
        {
            let reply = stranger.send().await.unwrap();
            assert_eq!(reply.status(), 401, "{method} {path}");
            assert!(!reply.text().await.unwrap().contains("SKU-42"));
        }
        for (token, is_allowed) in ["wall-s3cret", "dana-s3cret", "till-s3cret"].into_iter().zip(allowed) {
            let expected = if !is_allowed {
                403
            } else if method == Method::GET {
                200
            } else {
                400
            };
            assert_eq!(status(request().bearer_auth(token)).await, expected, "{token} {method} {path}");
        }
    }
}

#[tokio::test]
async fn signing_in_sets_a_safe_cookie_that_ends_with_the_shift_or_the_token() {
    let app = start("").await;
    assert_eq!(sign_in(&app, "dana", "wrong", "").await.status(), 401);
    assert_has(&sign_in(&app, "", ACCESS_TOKEN, "").await.text().await.unwrap(), "give your name");
    for (next, location) in
        [("/reviews?limit=1", "./reviews?limit=1"), ("//elsewhere.test", "./elsewhere.test"), ("a:b", "./")]
    {
        assert_eq!(sign_in(&app, "dana", ACCESS_TOKEN, next).await.headers()["location"], location);
    }
    let reply = sign_in(&app, "dana", ACCESS_TOKEN, "").await;
    assert_has(reply.headers()["set-cookie"].to_str().unwrap(), "; HttpOnly; SameSite=Lax; Secure");
    let cookie = cookie(&reply);
    assert!(!cookie.contains(ACCESS_TOKEN));

    let list = async |app: &TestApp| {
        app.request(Method::GET, "/").header("cookie", format!("a=b; {cookie}")).send().await.unwrap()
    };
    let app = app.stop().await.start("").await;
    let page = list(&app).await;
    assert_has(page.headers()["content-security-policy"].to_str().unwrap(), "default-src 'none'; style-src 'sha256-");
    assert_has(&page.text().await.unwrap(), "racemark.example.com/webhooks/pd");

    let world = app.stop().await;
    let rotated = world.usual_config().replace(ACCESS_TOKEN, "another");
    let app = world.start_with_only(&rotated).await;
    assert_eq!(list(&app).await.status(), 401);
    let app = app.stop().await.start("").await;
    app.advance(Duration::from_hours(12)).await;
    assert_eq!(list(&app).await.status(), 401);
}

#[tokio::test]
async fn signing_out_ends_every_copy_of_that_cookie_on_every_replica() {
    let app = start("").await;
    let replica = app.another_replica().await;
    let signed_in = async || cookie(&sign_in(&app, "dana", ACCESS_TOKEN, "").await);
    let (laptop, phone) = (signed_in().await, signed_in().await);
    let list = |url: &str, cookie: &str| client().get(url).header("cookie", cookie);
    assert_eq!(status(list(&replica.url(), &laptop)).await, 200);

    let token = form_token(list(&app.url(), &laptop)).await;
    assert_eq!(status(form(&app, "/sign-out", &[("form_token", &token)]).header("cookie", &laptop)).await, 303);
    for url in [app.url(), replica.url()] {
        assert_eq!([status(list(&url, &laptop)).await, status(list(&url, &phone)).await], [401, 200]);
    }
    replica.stop().await;
}

#[tokio::test]
async fn without_a_public_url_the_cookie_is_secure_if_the_browser_used_https() {
    let app = World::new().await.start_with_only(&format!("access.token = '{ACCESS_TOKEN}'")).await;
    for (header, value, is_secure) in [
        ("x-forwarded-proto", "https", true),
        ("forwarded", "for=192.0.2.7;proto=https", true),
        ("origin", "https://racemark.example.com", true),
        ("origin", "http://localhost:8080", false),
    ] {
        let request = form(&app, "/sign-in", &[("name", "dana"), ("token", ACCESS_TOKEN)]).header(header, value);
        let reply = request.send().await.unwrap();
        assert_eq!(reply.headers()["set-cookie"].to_str().unwrap().contains("; Secure"), is_secure, "{value}");
    }
}

#[tokio::test]
async fn another_site_cannot_spend_a_visitors_cookie() {
    let app = start(TOKENS).await;
    let finding = app.investigate_incident().await["report"]["findings"][0]["finding_id"].take();
    let (dana, other) = (sign_in(&app, "Lee", "dana-s3cret", "").await, sign_in(&app, "Eve", "dana-s3cret", "").await);
    let queue = |reply| app.request(Method::GET, "/reviews").header("cookie", cookie(reply));
    let (own, others) = (form_token(queue(&dana)).await, form_token(queue(&other)).await);
    let accept = |token: &str| {
        let fields = [("finding_id", text(&finding)), ("decision", "accept"), ("form_token", token)];
        form(&app, "/reviews", &fields).header("cookie", cookie(&dana))
    };
    let as_text = json!({ "finding_id": finding, "decision": "accept" }).to_string();
    for forged in [
        accept(""),
        accept(&others),
        accept(&own).header("sec-fetch-site", "cross-site"),
        app.request(Method::POST, "/v1/reviews").header("cookie", cookie(&dana)).body(as_text),
        form(&app, "/sign-in", &[("token", "dana-s3cret")]).header("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!(status(forged).await, 403);
    }
    assert_eq!(status(accept(&own)).await, 303);
    let [decision] = &app.audited("reviewed").await[..] else { panic!("one decision") };
    assert_eq!([&decision["detail"]["reviewer"], &decision["detail"]["credential"]], ["Lee (via dana)", "tokens.dana"]);
}

#[tokio::test]
async fn an_identity_header_counts_only_from_the_proxy() {
    for (from, expected) in [("127.0.0.0/8", 200), ("192.0.2.1", 401)] {
        let app = start(&format!("[access.proxy]\nheader = 'X-Email'\nfrom = ['{from}']")).await;
        let request = || app.request(Method::GET, "/").header("x-email", "dana@example.com");
        assert_eq!(status(request()).await, expected);
        assert_eq!(status(request().header("x-email", "eve@example.com")).await, 401);
        assert_eq!(request().send().await.unwrap().text().await.unwrap().contains("dana@example.com"), expected == 200);
    }
}
