<?xml version="1.0" encoding="UTF-8"?>

<net version="1.20" junctionCornerDetail="5" limitTurnSpeed="5.50" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="http://sumo.dlr.de/xsd/net_file.xsd">

    <location netOffset="150.00,150.00" convBoundary="0.00,0.00,300.00,300.00" origBoundary="-150.00,-150.00,150.00,150.00" projParameter="!"/>

    <edge id=":c_0" function="internal">
        <lane id=":c_0_0" index="0" speed="13.89" length="21.09" shape="145.20,160.40 145.70,153.63 146.80,148.12 147.90,143.55 148.40,139.60"/>
    </edge>
    <edge id=":c_1" function="internal">
        <lane id=":c_1_0" index="0" speed="9.26" length="7.32" shape="148.40,160.40 149.15,155.15 150.19,153.42"/>
    </edge>
    <edge id=":c_8" function="internal">
        <lane id=":c_8_0" index="0" speed="9.26" length="12.03" shape="150.19,153.42 151.40,151.40 155.15,149.15 160.40,148.40"/>
    </edge>
    <edge id=":c_2" function="internal">
        <lane id=":c_2_0" index="0" speed="13.89" length="21.09" shape="160.40,154.80 153.63,154.30 148.12,153.20 143.55,152.10 139.60,151.60"/>
    </edge>
    <edge id=":c_3" function="internal">
        <lane id=":c_3_0" index="0" speed="9.26" length="7.32" shape="160.40,151.60 155.15,150.85 153.42,149.81"/>
    </edge>
    <edge id=":c_9" function="internal">
        <lane id=":c_9_0" index="0" speed="9.26" length="12.03" shape="153.42,149.81 151.40,148.60 149.15,144.85 148.40,139.60"/>
    </edge>
    <edge id=":c_4" function="internal">
        <lane id=":c_4_0" index="0" speed="13.89" length="21.09" shape="154.80,139.60 154.30,146.37 153.20,151.88 152.10,156.45 151.60,160.40"/>
    </edge>
    <edge id=":c_5" function="internal">
        <lane id=":c_5_0" index="0" speed="9.26" length="7.32" shape="151.60,139.60 150.85,144.85 149.81,146.58"/>
    </edge>
    <edge id=":c_10" function="internal">
        <lane id=":c_10_0" index="0" speed="9.26" length="12.03" shape="149.81,146.58 148.60,148.60 144.85,150.85 139.60,151.60"/>
    </edge>
    <edge id=":c_6" function="internal">
        <lane id=":c_6_0" index="0" speed="13.89" length="21.09" shape="139.60,145.20 146.37,145.70 151.88,146.80 156.45,147.90 160.40,148.40"/>
    </edge>
    <edge id=":c_7" function="internal">
        <lane id=":c_7_0" index="0" speed="9.26" length="7.32" shape="139.60,148.40 144.85,149.15 146.58,150.19"/>
    </edge>
    <edge id=":c_11" function="internal">
        <lane id=":c_11_0" index="0" speed="9.26" length="12.03" shape="146.58,150.19 148.60,151.40 150.85,155.15 151.60,160.40"/>
    </edge>

    <edge id="ce" from="c" to="e" priority="-1">
        <lane id="ce_0" index="0" speed="13.89" length="139.60" shape="160.40,148.40 300.00,148.40"/>
    </edge>
    <edge id="cn" from="c" to="n" priority="-1">
        <lane id="cn_0" index="0" speed="13.89" length="139.60" shape="151.60,160.40 151.60,300.00"/>
    </edge>
    <edge id="cs" from="c" to="s" priority="-1">
        <lane id="cs_0" index="0" speed="13.89" length="139.60" shape="148.40,139.60 148.40,0.00"/>
    </edge>
    <edge id="cw" from="c" to="w" priority="-1">
        <lane id="cw_0" index="0" speed="13.89" length="139.60" shape="139.60,151.60 0.00,151.60"/>
    </edge>
    <edge id="ec" from="e" to="c" priority="-1">
        <lane id="ec_0" index="0" speed="13.89" length="139.60" shape="300.00,154.80 160.40,154.80"/>
        <lane id="ec_1" index="1" speed="13.89" length="139.60" shape="300.00,151.60 160.40,151.60"/>
    </edge>
    <edge id="nc" from="n" to="c" priority="-1">
        <lane id="nc_0" index="0" speed="13.89" length="139.60" shape="145.20,300.00 145.20,160.40"/>
        <lane id="nc_1" index="1" speed="13.89" length="139.60" shape="148.40,300.00 148.40,160.40"/>
    </edge>
    <edge id="sc" from="s" to="c" priority="-1">
        <lane id="sc_0" index="0" speed="13.89" length="139.60" shape="154.80,0.00 154.80,139.60"/>
        <lane id="sc_1" index="1" speed="13.89" length="139.60" shape="151.60,0.00 151.60,139.60"/>
    </edge>
    <edge id="wc" from="w" to="c" priority="-1">
        <lane id="wc_0" index="0" speed="13.89" length="139.60" shape="0.00,145.20 139.60,145.20"/>
        <lane id="wc_1" index="1" speed="13.89" length="139.60" shape="0.00,148.40 139.60,148.40"/>
    </edge>

    <tlLogic id="c" type="static" programID="0" offset="0">
        <phase duration="33" state="GgrrGgrr"/>
        <phase duration="3"  state="ygrrygrr"/>
        <phase duration="6"  state="rGrrrGrr"/>
        <phase duration="3"  state="ryrrryrr"/>
        <phase duration="33" state="rrGgrrGg"/>
        <phase duration="3"  state="rrygrryg"/>
        <phase duration="6"  state="rrrGrrrG"/>
        <phase duration="3"  state="rrryrrry"/>
    </tlLogic>

    <junction id="c" type="traffic_light" x="150.00" y="150.00" incLanes="nc_0 nc_1 ec_0 ec_1 sc_0 sc_1 wc_0 wc_1" intLanes=":c_0_0 :c_8_0 :c_2_0 :c_9_0 :c_4_0 :c_10_0 :c_6_0 :c_11_0" shape="143.60,160.40 153.20,160.40 154.00,158.18 155.00,157.40 156.40,156.84 158.20,156.51 160.40,156.40 160.40,146.80 158.18,146.00 157.40,145.00 156.84,143.60 156.51,141.80 156.40,139.60 146.80,139.60 146.00,141.82 145.00,142.60 143.60,143.16 141.80,143.49 139.60,143.60 139.60,153.20 141.82,154.00 142.60,155.00 143.16,156.40 143.49,158.20">
        <request index="0" response="10001000" foes="11101100" cont="0"/>
        <request index="1" response="10011000" foes="11011100" cont="1"/>
        <request index="2" response="00110011" foes="10110011" cont="0"/>
        <request index="3" response="01110011" foes="01110011" cont="1"/>
        <request index="4" response="10001000" foes="11001110" cont="0"/>
        <request index="5" response="10001001" foes="11001101" cont="1"/>
        <request index="6" response="00110011" foes="00111011" cont="0"/>
        <request index="7" response="00110111" foes="00110111" cont="1"/>
    </junction>
    <junction id="e" type="dead_end" x="300.00" y="150.00" incLanes="ce_0" intLanes="" shape="300.00,150.00 300.00,146.80 300.00,150.00"/>
    <junction id="n" type="dead_end" x="150.00" y="300.00" incLanes="cn_0" intLanes="" shape="150.00,300.00 153.20,300.00 150.00,300.00"/>
    <junction id="s" type="dead_end" x="150.00" y="0.00" incLanes="cs_0" intLanes="" shape="150.00,0.00 146.80,0.00 150.00,0.00"/>
    <junction id="w" type="dead_end" x="0.00" y="150.00" incLanes="cw_0" intLanes="" shape="0.00,150.00 0.00,153.20 0.00,150.00"/>

    <junction id=":c_8_0" type="internal" x="150.19" y="153.42" incLanes=":c_1_0 sc_0" intLanes=":c_2_0 :c_3_0 :c_4_0 :c_6_0 :c_7_0"/>
    <junction id=":c_9_0" type="internal" x="153.42" y="149.81" incLanes=":c_3_0 wc_0" intLanes=":c_0_0 :c_1_0 :c_4_0 :c_5_0 :c_6_0"/>
    <junction id=":c_10_0" type="internal" x="149.81" y="146.58" incLanes=":c_5_0 nc_0" intLanes=":c_0_0 :c_2_0 :c_3_0 :c_6_0 :c_7_0"/>
    <junction id=":c_11_0" type="internal" x="146.58" y="150.19" incLanes=":c_7_0 ec_0" intLanes=":c_0_0 :c_1_0 :c_2_0 :c_4_0 :c_5_0"/>

    <connection from="ec" to="cw" fromLane="0" toLane="0" via=":c_2_0" tl="c" linkIndex="2" dir="s" state="o"/>
    <connection from="ec" to="cs" fromLane="1" toLane="0" via=":c_3_0" tl="c" linkIndex="3" dir="l" state="o"/>
    <connection from="nc" to="cs" fromLane="0" toLane="0" via=":c_0_0" tl="c" linkIndex="0" dir="s" state="O"/>
    <connection from="nc" to="ce" fromLane="1" toLane="0" via=":c_1_0" tl="c" linkIndex="1" dir="l" state="o"/>
    <connection from="sc" to="cn" fromLane="0" toLane="0" via=":c_4_0" tl="c" linkIndex="4" dir="s" state="O"/>
    <connection from="sc" to="cw" fromLane="1" toLane="0" via=":c_5_0" tl="c" linkIndex="5" dir="l" state="o"/>
    <connection from="wc" to="ce" fromLane="0" toLane="0" via=":c_6_0" tl="c" linkIndex="6" dir="s" state="o"/>
    <connection from="wc" to="cn" fromLane="1" toLane="0" via=":c_7_0" tl="c" linkIndex="7" dir="l" state="o"/>

    <connection from=":c_0" to="cs" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":c_1" to="ce" fromLane="0" toLane="0" via=":c_8_0" dir="l" state="m"/>
    <connection from=":c_8" to="ce" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":c_2" to="cw" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":c_3" to="cs" fromLane="0" toLane="0" via=":c_9_0" dir="l" state="m"/>
    <connection from=":c_9" to="cs" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":c_4" to="cn" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":c_5" to="cw" fromLane="0" toLane="0" via=":c_10_0" dir="l" state="m"/>
    <connection from=":c_10" to="cw" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":c_6" to="ce" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":c_7" to="cn" fromLane="0" toLane="0" via=":c_11_0" dir="l" state="m"/>
    <connection from=":c_11" to="cn" fromLane="0" toLane="0" dir="l" state="M"/>

</net>
