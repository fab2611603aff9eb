//! Metrics, logs and traces.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::Span,
};
use tonic::{Request, Response, Status, transport::server::TcpIncoming};

use super::{LOCATE, redis_with_keys};
use crate::support::{RunExt, Sandbox, Server, ftp::FtpServer, tool};

const TRACE: u128 = 0x0123_4567_89ab_cdef_0011_2233_4455_6677;
const PARENT: u64 = 0x8899_aabb_ccdd_eeff;

fn locate_in_trace(server: &Server, trace: u128, flags: &str) {
    let header = format!("traceparent: 00-{trace:032x}-{PARENT:016x}-{flags}");
    tool("grpcurl")
        .args([
            "-plaintext",
            "-rpc-header",
            &header,
            "-d",
            "{}",
            &server.address,
            LOCATE,
        ])
        .run()
        .ok();
}

#[test]
fn metrics_count_calls_and_each_services_work_pass_promtool_and_are_in_the_manual() {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    ftp.put("a", "one");
    let redis = redis_with_keys(&sandbox, 3);
    let feed = format!(
        "[[fetch.feed]]\nname = 'a'\nurl = '{}'\ndestination = 'fed'",
        ftp.url()
    );
    sandbox.write("settings.toml", feed);
    let server = sandbox.serve(["--config", "settings.toml"]);
    let run = |args: &[&str]| {
        sandbox
            .haulyard(args)
            .args(["--server", &server.address])
            .run()
    };
    run(&["fetch", &ftp.url(), "in"]).ok();
    run(&["sweep", &redis.url(), "--keys", "keys"]).ok();
    run(&["chunk", "put", "a", "keys"]).ok();
    run(&["chunk", "get", "a"]).ok();
    run(&["chunk", "stat", "b"]).fails(1, "");
    server.grpcurl(LOCATE, "{}").ok();
    server.grpcurl(LOCATE, "{}").ok();

    assert_eq!(
        server.metric(&["haulyard_calls_total", r#"method="Locate""#, r#"code="Ok""#]),
        2.0
    );
    assert_eq!(
        server.metric(&["haulyard_call_duration_seconds_count", r#"method="Locate""#]),
        2.0
    );
    assert_eq!(
        server.metric(&[
            "haulyard_calls_total",
            r#"method="Stat""#,
            r#"code="NotFound""#
        ]),
        1.0
    );
    assert_eq!(
        server.metric(&["haulyard_kvsweep_jobs_ended_total", "SUCCEEDED"]),
        1.0
    );
    let page = server.metrics();
    let checked = tool("promtool")
        .args(["check", "metrics"])
        .run_with_input(page.as_bytes());
    assert_eq!((checked.code, checked.stderr.as_str()), (Some(0), ""));

    let names: Vec<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE haulyard_")?.split(' ').next())
        .collect();
    for service in ["fetch_", "chunkstore_", "kvsweep_", "iplocate_"] {
        assert!(
            names
                .iter()
                .any(|name| name.starts_with(service) && !name.contains("_jobs_")),
            "{service}"
        );
    }
    let manual = include_str!("../../docs/operations.md");
    let missing: Vec<_> = names
        .into_iter()
        .filter(|name| !manual.contains(&format!("`{name}`")))
        .collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn every_log_line_is_json_and_a_calls_lines_carry_its_trace_id() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve(["iplocate", "--log-level", "debug"]);
    locate_in_trace(&server, TRACE, "01");
    let log = server.stop().stderr;
    let lines: Vec<serde_json::Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let call = lines
        .iter()
        .find(|line| line["method"] == "Locate")
        .unwrap();
    assert_eq!(call["span"]["trace_id"], format!("{TRACE:032x}"));
    assert_eq!(call["code"], "Ok");
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request
            .into_inner()
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        self.0
            .lock()
            .unwrap()
            .extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sampled_call_is_exported_as_a_child_of_its_callers_span() {
    let collector = Collector::default();
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = incoming.local_addr().unwrap().to_string();
    let service = TraceServiceServer::new(collector.clone());
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));

    let sandbox = Sandbox::new();
    let mut server = sandbox.serve([
        "iplocate",
        "--otlp-endpoint",
        &endpoint,
        "--trace-percent",
        "0",
    ]);
    locate_in_trace(&server, TRACE, "01");
    locate_in_trace(&server, TRACE + 1, "00");
    server.stop();

    let spans = collector.0.lock().unwrap();
    let [span] = &spans[..] else {
        panic!("{spans:?}")
    };
    assert_eq!(span.name, LOCATE);
    assert_eq!(span.trace_id, TRACE.to_be_bytes());
    assert_eq!(span.parent_span_id, PARENT.to_be_bytes());
}
