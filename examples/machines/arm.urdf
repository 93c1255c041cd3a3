<robot name="arm">
  <link name="link0"/>
  <link name="link1">
    <inertial>
      <origin xyz="0.01 0.03 0.12" rpy="0.2 -0.3 0.4"/>
      <mass value="4.0"/>
      <inertia ixx="0.048" iyy="0.04" izz="0.02" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
  <joint name="joint1" type="revolute">
    <parent link="link0"/>
    <child link="link1"/>
    <origin xyz="0 0 0.15"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3" upper="3" effort="80" velocity="5"/>
    <dynamics damping="1" friction="1"/>
  </joint>
  <link name="link2">
    <inertial>
      <origin xyz="0.02 -0.02 0.17" rpy="0.2 -0.3 0.4"/>
      <mass value="3.5"/>
      <inertia ixx="0.042" iyy="0.035" izz="0.0175" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
  <joint name="joint2" type="revolute">
    <parent link="link1"/>
    <child link="link2"/>
    <origin xyz="0 0.05 0.2"/>
    <axis xyz="0 1 0"/>
    <limit lower="-3" upper="3" effort="80" velocity="5"/>
    <dynamics damping="1" friction="1"/>
  </joint>
  <link name="link3">
    <inertial>
      <origin xyz="-0.03 0.02 0.1" rpy="0.2 -0.3 0.4"/>
      <mass value="3.0"/>
      <inertia ixx="0.036" iyy="0.03" izz="0.015" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
  <joint name="joint3" type="revolute">
    <parent link="link2"/>
    <child link="link3"/>
    <origin xyz="0.06 0 0.33"/>
    <axis xyz="1 0 0"/>
    <limit lower="-3" upper="3" effort="50" velocity="5"/>
    <dynamics damping="0.625" friction="0.625"/>
  </joint>
  <link name="link4">
    <inertial>
      <origin xyz="0.02 0.03 0.11" rpy="0.2 -0.3 0.4"/>
      <mass value="2.5"/>
      <inertia ixx="0.03" iyy="0.025" izz="0.0125" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
  <joint name="joint4" type="revolute">
    <parent link="link3"/>
    <child link="link4"/>
    <origin xyz="-0.05 0.03 0.18"/>
    <axis xyz="0 -1 0"/>
    <limit lower="-3" upper="3" effort="50" velocity="5"/>
    <dynamics damping="0.625" friction="0.625"/>
  </joint>
  <link name="link5">
    <inertial>
      <origin xyz="-0.02 0.02 0.06" rpy="0.2 -0.3 0.4"/>
      <mass value="1.8"/>
      <inertia ixx="0.0216" iyy="0.018" izz="0.009" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
  <joint name="joint5" type="revolute">
    <parent link="link4"/>
    <child link="link5"/>
    <origin xyz="0.04 0 0.22"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3" upper="3" effort="20" velocity="5"/>
    <dynamics damping="0.25" friction="0.25"/>
  </joint>
  <link name="link6">
    <inertial>
      <origin xyz="0.03 -0.02 0.04" rpy="0.2 -0.3 0.4"/>
      <mass value="1.4"/>
      <inertia ixx="0.0168" iyy="0.014" izz="0.007" ixy="0" ixz="0" iyz="0"/>
    </inertial>
  </link>
  <joint name="joint6" type="revolute">
    <parent link="link5"/>
    <child link="link6"/>
    <origin xyz="0 0.04 0.14"/>
    <axis xyz="0 1 0"/>
    <limit lower="-3" upper="3" effort="20" velocity="5"/>
    <dynamics damping="0.25" friction="0.25"/>
  </joint>
</robot>
