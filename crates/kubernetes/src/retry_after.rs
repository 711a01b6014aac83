//! Gives every API request of the agent a deadline, and obeys `Retry-After`.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use kube::{Client, client::Body};
use tokio::time::{Instant, sleep_until, timeout};
use tonic::codegen::{
    Bytes,
    http::{Request, Response, StatusCode, header::RETRY_AFTER},
};
use tower::BoxError;

use crate::Error;

/// The API server gives a request up after 60 s. Only a watch and its list have no shorter deadline.
pub(crate) const ANSWER_BEGINS_WITHIN: Duration = Duration::from_secs(65);
/// One wrong header must not silence a node.
const HOLD_MAX: Duration = Duration::from_secs(60);
/// Well within every caller's deadline. A caller that cannot retry, such as Allocate, gains by waiting.
const WAIT_MAX: Duration = Duration::from_secs(2);

/// A refusal that came with `Retry-After`.
#[derive(Clone)]
struct Hold {
    until: Instant,
    status: StatusCode,
    body: Bytes,
}

/// Keyed by method and address, so that one pod's disruption budget holds up no other request.
#[derive(Default)]
struct Holds(Mutex<HashMap<String, Hold>>);

impl Holds {
    fn standing(&self) -> MutexGuard<'_, HashMap<String, Hold>> {
        let mut holds = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        holds.retain(|_, hold| hold.until > Instant::now());
        holds
    }
}

/// A request that the server has asked us to hold back is refused here, in the server's words, so its
/// caller goes on retrying with what is true by then.
pub(crate) fn with_retry_after(client: Client, deadline: Duration) -> Client {
    let (namespace, holds) = (client.default_namespace().to_owned(), Arc::<Holds>::default());
    let service = tower::service_fn(move |request| send(client.clone(), holds.clone(), deadline, request));
    Client::new(service, namespace)
}

async fn send(
    client: Client,
    holds: Arc<Holds>,
    deadline: Duration,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let key = format!("{} {}", request.method(), request.uri());
    let hold = holds.standing().get(&key).cloned();
    if let Some(Hold { until, status, body }) = hold {
        if until > Instant::now() + WAIT_MAX {
            return Ok(Response::builder().status(status).body(body.into())?);
        }
        sleep_until(until).await;
    }
    let exchange = async {
        let response = client.send(request).await?;
        let Some(pause) = retry_after(&response) else { return Ok(response) };
        let (head, body) = response.into_parts();
        let body = body.collect_bytes().await?;
        let hold = Hold { until: Instant::now() + pause, status: head.status, body: body.clone() };
        holds.standing().insert(key, hold);
        Ok::<_, BoxError>(Response::from_parts(head, body.into()))
    };
    timeout(deadline, exchange).await.map_err(|_| Error::Deadline(deadline))?
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let status = response.status();
    let may_have_it = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
    let header = response.headers().get(RETRY_AFTER).filter(|_| may_have_it)?;
    Some(Duration::from_secs(header.to_str().ok()?.parse().ok()?).min(HOLD_MAX))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;
    use crate::fake::FakeApi;

    async fn failure(client: &Client, path: &str) -> String {
        let request = Request::get(path).body(Vec::new()).unwrap();
        Error::from(client.request_text(request).await.unwrap_err()).to_string()
    }

    #[tokio::test]
    async fn a_request_that_is_to_wait_gets_the_same_refusal_and_holds_up_no_other() {
        static SENT: AtomicU32 = AtomicU32::new(0);
        let server = tower::service_fn(|_: Request<Body>| async {
            let text = format!("Not now, {}", SENT.fetch_add(1, Ordering::Relaxed));
            Response::builder().status(429).header(RETRY_AFTER, u64::MAX).body(Body::from(text.into_bytes()))
        });
        let client = with_retry_after(Client::new(server, "default"), ANSWER_BEGINS_WITHIN);
        for (path, answer) in [("/a", "Not now, 0"), ("/a", "Not now, 0"), ("/b", "Not now, 1")] {
            assert_eq!(failure(&client, path).await, answer);
        }
    }

    #[tokio::test]
    async fn a_request_without_a_deadline_of_its_own_is_given_up() {
        let client = with_retry_after(FakeApi::new(|_| None).client, Duration::from_millis(10));
        assert_eq!(failure(&client, "/a").await, "no answer within 10ms");
    }
}
