<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>haulyard</groupId>
    <artifactId>haulyard-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>haulyard-engines</artifactId>
  <description>Runs the function's jar in one engine: tests/clients/run hive</description>

  <!-- Choose an engine with -Dhive=VERSION or -Dspark=VERSION, and give -Dhadoop and -Dscala to suit.
       The jar is no dependency: the tests add it as a user would. -->
  <properties>
    <maven.compiler.release>8</maven.compiler.release>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-api</artifactId>
      <version>${hadoop}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-runtime</artifactId>
      <version>${hadoop}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-minicluster</artifactId>
      <version>${hadoop}</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <configuration>
          <redirectTestOutputToFile>true</redirectTestOutputToFile>
          <excludes><exclude>${other.engine}</exclude></excludes>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>spark</id>
      <activation><property><name>spark</name></property></activation>
      <properties>
        <other.engine>**/HiveTest.java</other.engine>
      </properties>
      <dependencies>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-hive_${scala}</artifactId>
          <version>${spark}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-sql_${scala}</artifactId>
          <version>${spark}</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>hive</id>
      <activation><property><name>hive</name></property></activation>
      <properties>
        <other.engine>**/SparkTest.java</other.engine>
      </properties>
      <dependencies>
        <dependency>
          <groupId>org.apache.hive</groupId>
          <artifactId>hive-exec</artifactId>
          <version>${hive}</version>
          <exclusions>
            <exclusion><groupId>org.apache.atlas</groupId><artifactId>*</artifactId></exclusion>
            <exclusion><groupId>org.apache.hadoop</groupId><artifactId>*</artifactId></exclusion>
            <exclusion><groupId>org.apache.hbase</groupId><artifactId>*</artifactId></exclusion>
            <exclusion><groupId>org.pentaho</groupId><artifactId>*</artifactId></exclusion>
          </exclusions>
        </dependency>
        <dependency>
          <groupId>org.apache.hive</groupId>
          <artifactId>hive-metastore</artifactId>
          <version>${hive}</version>
          <exclusions>
            <exclusion><groupId>co.cask.tephra</groupId><artifactId>*</artifactId></exclusion>
            <exclusion><groupId>org.apache.hadoop</groupId><artifactId>*</artifactId></exclusion>
            <exclusion><groupId>org.apache.hbase</groupId><artifactId>*</artifactId></exclusion>
          </exclusions>
        </dependency>
        <!-- Hive counts on Hadoop for this, and Hadoop's client jars hide theirs. -->
        <dependency>
          <groupId>commons-collections</groupId>
          <artifactId>commons-collections</artifactId>
          <version>3.2.2</version>
        </dependency>
      </dependencies>
      <build>
        <plugins>
          <plugin>
            <artifactId>maven-compiler-plugin</artifactId>
            <configuration>
              <testExcludes><testExclude>${other.engine}</testExclude></testExcludes>
            </configuration>
          </plugin>
        </plugins>
      </build>
    </profile>

    <!-- Hive 4's hive-exec holds the metastore, but names none of the libraries that it runs on. -->
    <profile>
      <id>hive-4</id>
      <activation><property><name>hive</name><value>4.1.0</value></property></activation>
      <dependencies>
        <dependency>
          <groupId>org.datanucleus</groupId>
          <artifactId>datanucleus-api-jdo</artifactId>
          <version>6.0.3</version>
        </dependency>
        <dependency>
          <groupId>org.datanucleus</groupId>
          <artifactId>datanucleus-rdbms</artifactId>
          <version>6.0.10</version>
        </dependency>
        <dependency>
          <groupId>org.datanucleus</groupId>
          <artifactId>javax.jdo</artifactId>
          <version>3.2.0-release</version>
        </dependency>
        <dependency>
          <groupId>org.apache.derby</groupId>
          <artifactId>derby</artifactId>
          <version>10.14.2.0</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
