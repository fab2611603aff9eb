<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>haulyard</groupId>
    <artifactId>haulyard-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>haulyard-hive</artifactId>
  <description>get_ip_location_new, a function for Hive and Spark SQL</description>

  <properties>
    <maven.compiler.release>8</maven.compiler.release>
  </properties>

  <!-- The engine brings these. The jar holds only its own classes. -->
  <dependencies>
    <dependency>
      <groupId>org.apache.hive</groupId>
      <artifactId>hive-exec</artifactId>
      <version>2.3.10</version>
      <scope>provided</scope>
      <exclusions>
        <exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-api</artifactId>
      <version>3.3.4</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <finalName>haulyard-hive</finalName>
  </build>
</project>
