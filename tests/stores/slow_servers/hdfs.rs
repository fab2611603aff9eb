use crate::{
    stores::tables::{idc, served_idc, table},
    support::{RunExt, Sandbox, stores::Hdfs, wait_until},
};

#[test]
#[ignore = "needs a slow server"]
fn ip_table_answers_and_is_reloaded_when_it_changes() {
    let (mut hdfs, sandbox) = (Hdfs::start(), Sandbox::new());
    hdfs.upload(&sandbox.write("old", table("电信")), "/user/hadoop/IP.csv");
    let url = format!("hdfs://{}/user/hadoop/IP.csv", hdfs.address);
    let located = sandbox
        .haulyard(["ip", "locate", "--ip-table", &url, "1.0.1.1"])
        .run()
        .ok();
    assert!(located.text().contains("福州市") && located.text().contains("电信"));

    let property = format!(
        "<name>fs.defaultFS</name><value>hdfs://{}</value>",
        hdfs.address
    );
    sandbox.write(
        "conf/core-site.xml",
        format!("<configuration><property>{property}</property></configuration>"),
    );
    let mut configured = sandbox.haulyard([""; 0]);
    configured.env("HADOOP_CONF_DIR", sandbox.path("conf"));
    configured.env("HAULYARD_IP_TABLE", "hdfs:///user/hadoop/IP.csv");
    assert_eq!(idc(configured), "电信");
    let check = |url: &str| sandbox.haulyard(["ip", "check", "--ip-table", url]).run();
    check(&url.replace("IP", "none")).fails(1, "HDFS has no such file");
    check(&url.replace("/IP.csv", "")).fails(1, "is a directory");

    let server = sandbox.serve(["iplocate", "--ip-table", &url]);
    hdfs.upload(&sandbox.write("new", table("移动")), "/user/hadoop/IP.csv");
    wait_until("the new table", || served_idc(&sandbox, &server) == "移动");
    hdfs.process.kill();
    wait_until("the refusal", || {
        server.log().contains("the old table is still serving")
    });
    assert_eq!(served_idc(&sandbox, &server), "移动");
}
